"""Tell a scan's contrast from its name."""

import re
from collections.abc import Iterable, Mapping

from mrsynth.core.contrasts import Contrast, parse_contrast, parse_contrasts
from mrsynth.core.errors import MRSynthError

MASK, DERIVED, LABELS = "mask", "derived", "labels"

Names = str | Iterable[str]
"""Contrasts, as "t1+t2" or as ("t1", "t2")."""

_ENHANCED = r"(\+ ?(c|km|gd)\b|\bc ?\+|\b(ce|cect|gd|gad\w*|km|post(?![ -]?(fossa|op)))\b|contrast|enhanced)"
_NOT_ENHANCED = r"\b(non?|un|w/?o|without|pre|ohne|sans)[ -]?(iv )?(contrast|enhanced|km|gd|gad\w*|ce)\b"
_CT = r"\b(nc)?ct\b"
_T1 = r"(\b(3d|e|s)?t1(w|wi|n|[a-z]?se|tfe|ffe|mprage|flair)?\b|mp-?rage|\bf?spgr|\bbravo)"

PATTERNS = {
    MASK: r"mask|\bd?seg\b|segmentation|\blabels?\b",
    DERIVED: r"scout|locali[sz]er|topogram|survey|\bmip\b|\bmap\b|\bsub\b(?!-)|subtraction|synthetic|dose report",
    "ct-angio": rf"\bcta\b|{_CT}.*(angio|perfusion)",
    "ct-contrast": rf"\bcect\b|^(?=.*{_CT}).*{_ENHANCED}",
    "ct-bone": rf"^(?=.*{_CT}).*(bone|knochen|\blung|\bedge\b|\b([bhju][rf]?[6-9]\d[a-z]?|fc(3|8)[01]|y[a-f])\b)",
    "ct": _CT,
    "t1ce": rf"\bt1-?(c|ce|gd)\b|^(?=.*{_T1}).*{_ENHANCED}",
    "t1": _T1,
    "flair": r"flair|dark.?fluid|tirm|\bt2f\b",
    "t2star": r"t2 ?\*|t2.?star|\bswi\b|\bswan\b|\bt2.*(hemo|fl2d|\bgre\b|\bffe\b)",
    "dwi": r"\b(dwi|dti|adc|diff|diffusion|trace)\b",
    "pd": r"^(?!.*\bt2).*\bpdw?\b|short echo",
    "t2": r"\b(3d|e|s)?t2(w|wi|[a-z]?se)?\b",
}
"""Regular expressions, tried in order. Case is ignored, and an underscore reads as a space."""


class Contrasts:
    """The contrasts that a dataset is searched for, and how their names are recognised.

    Args:
        sources, targets: A case is paired when it has all of these.
        patterns: Regular expressions by contrast. They come first, and replace built-in ones of the same name.
        extras: Further contrasts that are used where a subject has them, alone too. A label map is a scan if
            "labels" is among them, and otherwise a mask.
    """

    def __init__(
        self, sources: Names, targets: Names, patterns: Mapping[str, str] | None = None, extras: Names = ()
    ) -> None:
        self.sources, self.targets = _parsed(sources), _parsed(targets)
        if not (self.sources and self.targets):
            raise MRSynthError("Give at least one source and one target.")
        if both := [name for name in self.sources if name in self.targets]:
            raise MRSynthError(f"The source and the target are both {both[0]}. Give two different contrasts.")
        self.wanted = self.sources + self.targets
        self.used = tuple(dict.fromkeys(self.wanted + _parsed(extras)))
        own: dict[str, str] = {parse_contrast(name): pattern for name, pattern in (patterns or {}).items()}
        ordered = own | {name: pattern for name, pattern in PATTERNS.items() if name not in own}
        self._patterns = {name: _compiled(name, pattern) for name, pattern in ordered.items()}
        self._own = set(own)
        self.patterned = set(ordered)
        self.names = {*self.used, *ordered}
        self._found: dict[tuple[str, str], str] = {}

    def of(self, name: str, modality: str = "") -> str:
        """The contrast that a file name or a series description stands for; empty if none."""
        if (name, modality) not in self._found:
            self._found[name, modality] = self._search(name, modality)
        return self._found[name, modality]

    def _search(self, name: str, modality: str) -> str:
        if (exact := name.strip().lower()) in self.names and _fits(exact, modality):
            return exact
        words = f"{'CT' if modality == 'CT' else ''} {name}".replace("_", " ").strip()
        plain = re.sub(_NOT_ENHANCED, "", words, flags=re.IGNORECASE)
        for contrast, pattern in self._patterns.items():
            texts = (name, words) if contrast in self._own else (plain,)
            if _fits(contrast, modality) and any(map(pattern.search, texts)):
                return contrast
        return ""


def _parsed(names: Names) -> tuple[Contrast, ...]:
    text = names if isinstance(names, str) else "+".join(names)
    return parse_contrasts(text) if text else ()


def _fits(contrast: str, modality: str) -> bool:
    """A CT series is never an MR contrast, whatever it is called, nor the other way round."""
    if not modality or contrast in (MASK, DERIVED):
        return True
    return (modality == "CT") == Contrast(contrast).is_ct


def _compiled(name: str, pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern, re.IGNORECASE)
    except re.error as error:
        raise MRSynthError(f"The pattern for {name} is not a regular expression: {error}.") from error
