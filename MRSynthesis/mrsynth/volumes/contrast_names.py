"""Which contrast the name of a file or a DICOM series stands for. Needs only the standard library."""

import re
from collections.abc import Container
from functools import lru_cache

from mrsynth.core.contrasts import Contrast

MASK, DERIVED, BODY = "mask", "derived", "body"

HEAD_WORDS = r"head|brain|skull|crani|cerebr|kopf|sch(ä|ae|a)del|hirn"
BODY_WORDS = r"spine|\b[bhl]ws\b|neck|\bhals\b|chest|thora|abdom|pelvi|facial|sinus|orbit"
AGENT_WORDS = (
    r"\+ ?(c|km|gd)\b|\bc ?\+|\b(ce|cect|gd|gad\w*|km|post(?![ -]?(fossa|op)))\b|[ck]ontrast|enhanced|\binj[eé]ct"
)
# After the words come the kernels of Siemens (H60s, Hr68), Canon and Philips.
SHARP_WORDS = (
    r"bone|knochen|\blung|\b(os|osso|osseux|hueso|edge|sharp|detail|[bhju][rfcv]?[5-9]\d[a-z]?|fc[358]\d|y[a-f])\b"
)

_CT = r"\b(n[ce])?ct\b"
_T1 = r"\b(3d|e|s)?t1(w|wi|n|[a-z]?se|tfe|ffe|mprage|flair)?\b|mp-?rage|\bf?spgr|\bbravo"
_SPECTRAL = r"spectral map|iodine|\bz.?eff|electron density|\bv[nu][ce]\b|\b([1-5]\d|8[1-9]|9\d|\d{3}) ?kev"

PATTERNS = {
    MASK: r"mask(?!ed)|\b(d?seg|segm|labels?)\b|segmentation",
    BODY: rf"^(?!.*({HEAD_WORDS})).*({BODY_WORDS})",
    DERIVED: r"scout|locali[sz]er|topogram|survey|\b(mip|map|ratio)\b|\bsub\b(?!-)|subtraction|divided|synthetic"
    rf"|dose report|{_SPECTRAL}",
    "ct-angio": rf"\bct[apv]\b|^(?=.*{_CT}).*(angio|perfus)",
    "ct-contrast": rf"\bcect\b|^(?=.*{_CT}).*({AGENT_WORDS})",
    "ct-bone": rf"^(?=.*{_CT}).*({SHARP_WORDS})",
    "ct": _CT,
    "t1ce": rf"\bt1-?(c|ce|gd)\b|^(?=.*({_T1})).*({AGENT_WORDS})",
    "t1": _T1,
    "flair": r"flair|dark.?fluid|tirm|\bt2f\b",
    "t2star": r"t2 ?\*|t2.?star|\bswi\b|\bswan\b|\bt2.*(hemo|fl2d|\bgre\b|\bffe\b)",
    "dwi": r"\b(dwi|dti|adc|diff|diffusion|trace)\b",
    "pd": r"^(?!.*\bt2).*\bpdw?\b|short echo",
    "t2": r"\b(3d|e|s)?t2(w|wi|[a-z]?se)?\b",
}
"""Regular expressions, tried in order on `plain_words`."""

_COMPILED = {contrast: re.compile(pattern) for contrast, pattern in PATTERNS.items()}
_NO_AGENT = re.compile(
    r"\b(non?|un|w/?o|without|pre|ohne|sans|sin|senza|sem)[ -]?(iv )?"
    r"([ck]ontrast\w*|enhanced|km|gd|gad\w*|ce|injection)\b"
)
# What a scan was registered to, as in flair_to_t1, t2-on-ct, t1_t2space and BIDS's space-T1w.
_REFERENCE = re.compile(
    r"(\b(to|on|onto|in|(co)?reg(istered)?|aligned)[ -]?|\bspace-|(?<=[a-z]{2})2|(?<=\bt[12])2)(t[12]w?|ct|flair)\b"
    r"|\b(t[12]w?|ct|flair)[ -]?space$"
)


def plain_words(name: str) -> str:
    """In lower case, with spaces for underscores, and without words such as "no contrast"."""
    return _NO_AGENT.sub("", name.lower().replace("_", " ")).strip()


def contrast_named(name: str, modality: str = "", without: Container[str] = ()) -> str:
    """The first of the `PATTERNS`, other than those `without`, that `name` matches; empty if none does.

    Args:
        name: A file's name, or what `dicom.traits` says of a series.
        modality: DICOM's, if it is known.
        without: Contrasts whose patterns the user has replaced.
    """
    words = plain_words(f"ct {name}" if modality == "CT" else name)
    for text in (_REFERENCE.sub(" ", words), words):  # reg_t1 names no other scan, so it is the T1
        for contrast in _matching(text):
            if contrast not in without and suits(contrast, modality):
                return contrast
    return ""


def suits(contrast: str, modality: str) -> bool:
    """A CT series is never an MR contrast, whatever it is called, nor the other way round."""
    if contrast == BODY:  # a file's name may hold a surname such as Despine, so only a series is placed by its words
        return bool(modality)
    if not modality or contrast in (MASK, DERIVED):
        return True
    return (modality == "CT") == Contrast(contrast).is_ct


@lru_cache(maxsize=4096)
def _matching(text: str) -> list[str]:
    return [contrast for contrast, pattern in _COMPILED.items() if pattern.search(text)]
