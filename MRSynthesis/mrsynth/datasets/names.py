"""What the name of a file or folder says: a contrast, a visit, or perhaps a subject."""

import datetime
import re
from contextlib import suppress
from dataclasses import dataclass

from mrsynth.datasets.contrasts import Contrasts

_WORD = re.compile(r"[^-_ .]+")
_DATE = r"(?<!\d)(19|20)\d\d-?\d\d-?\d\d(?!\d)"
_VISIT = (
    r"ses(sion)?[-_ ]\w+|(ses|session|visit|tp|time[-_ ]?point|follow[-_ ]?up|day|week|month|year)[-_ ]?\d+"
    r"|baseline|follow[-_ ]?up|(pre|post)[-_ ]?(op|treatment|therapy)"
)
_VISIT_ENDING = re.compile(rf"(?P<subject>.+?)[-_ ](?P<visit>{_VISIT})", re.IGNORECASE)
_DATE_ENDING = re.compile(rf"(?P<subject>.+?)[-_ ](?P<visit>{_DATE})")
_ANYONE = re.compile(r"sub(j|ject)?|p(at|atient|t)?|case|id|study|exam|anon\w*", re.IGNORECASE)
_SITE = re.compile(r"(?<![a-z])(site|cent(re|er)|hospital|clinic|scanner|cohort|dataset)", re.IGNORECASE)
# Below a subject's folder these are visits. Elsewhere they may be subjects: study_001 often is one.
_PERHAPS_VISIT = re.compile(
    rf"(?<![a-z])({_VISIT}|visit|ses|study|exam|screening|initial|first|second|third|before|after|pre|post)(?![a-z])"
    r"|^(v|fu|st|std|se|ser|series|scan|anat|run|acq|im|img|mr|time)[-_ ]?\d+$|^(\d+ ?(d|w|mo?|y)|(19|20)\d\d(-\d\d)?)$"
    r"|\d\d[-_.]\d\d[-_.](19|20)\d\d|(19|20)\d\d[_.]\d\d[_.]\d\d|^[12](\.\d+){3}",
    re.IGNORECASE,
)
_GENERAL = re.compile(
    r"mri?|scans?|images?|imgs?|volumes?|dicom|dcm|nifti|nii|nrrd|anat|head|brain|raw|orig(inal)?|reg(istered)?"
    r"|aligned|resampled|(pre)?processed|masks|labels|segs|segmentations|native|mni\d*|space|coreg(istered)?"
    r"|warped|bet|skull|(skull)?stripped|bias|corrected|defaced|cropped|converted|final|backup",
    re.IGNORECASE,
)
_TECHNICAL = re.compile(
    r"ax(ial)?|tra|sag(ittal)?|cor(onal)?|iso|[23]d|p\d|\d+mm|[tf]?se|ir|gre|fs|cube|blade|weighted|w|n4|norm"
    r"|bone|soft|thin|thick|plain|no|non|contrast|pre|post|gd|to|run|echo|e\d|repeat|copy",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Parts:
    """A name cut at its contrast: "p01_t2_tse_007" has `before` "p01", `rest` "t2_tse_007" and `after` "007".

    `before` and `after` may name a subject. They are empty if they hold only words such as "head" or "axial".
    """

    before: str
    rest: str  # empty if the name has no contrast
    after: str = ""


def split_name(name: str, contrasts: Contrasts) -> Parts:
    """Cut at the last run of words that name a contrast, so that "sub_PD_01_T1" is the T1 of "sub_PD_01"."""
    words = list(_WORD.finditer(name))
    named = [place for place, word in enumerate(words) if contrasts.of(word[0])]
    if not named:  # a pattern may span several words
        contrast = contrasts.of(name)
        starts = (word.start() for word in reversed(words) if contrasts.of(name[word.start() :]) == contrast)
        start = next(starts, 0) if contrast else len(name)
        return Parts(_subject_in(name[:start]), name[start:])
    first = last = named[-1]
    for place in reversed(range(last)):
        if place in named:
            first = place
        elif not _is_description(words[place][0]):
            break
    ending = re.sub(rf"{_DATE}|{_VISIT}|(run|echo|series)[-_ ]?\d+", "", name[words[last].end() :], flags=re.IGNORECASE)
    after = "_".join(word for word in _WORD.findall(ending) if not _is_description(word))
    return Parts(_subject_in(name[: words[first].start()]), name[words[first].start() :], after)


def without_prefix(name: str, prefix: str) -> str:
    """Drop a subject's name from the start of "anna_t2"."""
    return name[len(prefix) + 1 :] if name.startswith(tuple(prefix + mark for mark in "-_ ")) else name


def is_general(name: str) -> bool:
    """Whether it has only words such as "mri" or "raw images", which tell nobody apart."""
    return all(map(_GENERAL.fullmatch, _WORD.findall(name)))


def is_visit(name: str) -> bool:
    """Whether it is a visit wherever it stands, as "baseline" and "ses-2" are."""
    return bool(re.fullmatch(_VISIT, name, re.IGNORECASE))


def may_be_visit(name: str) -> bool:
    """Whether it is a visit or a series if it lies below a subject, as "study 2" and a date are."""
    return bool(_PERHAPS_VISIT.search(name) or date_in(name))


def split_visit(name: str) -> tuple[str, str]:
    """The subject and the visit of "anna_baseline". Most names have no visit."""
    match = _VISIT_ENDING.fullmatch(name)
    return (match["subject"], match["visit"]) if match else (name, "")


def split_date(name: str) -> tuple[str, str]:
    """The subject and the date of "anna_2024-12-31". In "case_20241231" the digits are all that names the subject."""
    match = _DATE_ENDING.fullmatch(name)
    if not match or not date_in(match["visit"]):
        return name, ""
    subject = match["subject"]
    names_nobody = is_general(subject) or is_site(subject) or _ANYONE.fullmatch(subject)
    return (name, "") if names_nobody else (subject, match["visit"])


def is_site(name: str) -> bool:
    """Whether it names a group of patients, as "siteA" and "north hospital" do, and not one of them."""
    return bool(_SITE.search(name)) and len(re.findall(r"\d", name)) < 3 and len(_WORD.findall(name)) < 3


def is_numbered(name: str) -> bool:
    """Whether it is made like a subject's code, as "p017" is, and not like a series' number."""
    is_series = may_be_visit(name) or re.fullmatch(r"s\d+", name, re.IGNORECASE)
    return bool(re.match(r"[^\W\d_]+[-_ ]?\d\d", name)) and not is_series


def date_in(text: str) -> datetime.date | None:
    """The first date written as 2024-12-31 or 20241231."""
    if match := re.search(_DATE, text):
        with suppress(ValueError):
            return datetime.date.fromisoformat(match[0])
    return None


def _is_description(word: str) -> bool:
    return bool(_GENERAL.fullmatch(word) or _TECHNICAL.fullmatch(word))


def _subject_in(text: str) -> str:
    if all(map(_is_description, _WORD.findall(text))):
        return ""
    return re.sub(r"[-_ ]mri?$", "", text.rstrip("-_ ."), flags=re.IGNORECASE)
