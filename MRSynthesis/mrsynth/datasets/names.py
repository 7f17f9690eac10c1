"""The words in names of files and folders that tell nobody apart: those for visits, and those that describe a scan."""

import datetime
import re
from contextlib import suppress

from mrsynth.datasets.contrasts import Contrasts

_DATE = r"(?<!\d)(?P<day>(19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d)([-_T]?\d{6})?(?!\d)"
# These mean a visit wherever they stand.
_VISIT = (
    rf"{_DATE}|\d\d[-_.]\d\d[-_.](19|20)\d\d|ses(sion)?-[^\W_]+|baseline|follow[-_ ]?up([-_ ]?\d+)?"
    r"|(ses|session|visit|tp|time[-_ ]?point|day|week|month|year)[-_ ]?\d+|(pre|post)[-_ ]?(op|treatment|therapy)"
)
# These do as a folder's whole name. With more digits, study_01 may well be a site's patient.
_SHORT_VISIT = (
    r"(study|exam|scan|v|fu)[-_ ]?\d|screening|initial|first|second|third|before|after|pre|post|(re)?test|rescan"
    r"|\d+[-_ ]?(d|w|mo?|y|days?|weeks?|months?|years?)|(19|20)\d\d(-\d\d)?"
)
_COPY = (
    r"raw|orig(inal)?|native|mni\d*|(co)?reg(istered)?|aligned|resampled|(pre)?processed|warped|bet|(skull)?stripped"
    r"|corrected|defaced|cropped|masked|final|backup"
)
_CONTAINER = r"mri?|anat|head|brain|scans?|images?|imgs?|volumes?|data|dicom|dcm|nifti|nii|nrrd|(se|series)\d+"
_TECHNIQUE = (
    r"ax(ial)?|tra|sag(ittal)?|cor(onal)?|iso|[23]d|\d+mm|[tf]?se|ir|gre|fs|cube|blade|space|weighted|w|n4|norm|bias"
    r"|skull|bone|soft|thin|thick|plain|no|non|contrast|pre|post|gd|to|on|in|repeat|copy|(run|echo)\d+|lesion|tumou?r"
)


def _among_words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![^\W\d_])({pattern})(?![^\W_])", re.IGNORECASE)


VISIT = _among_words(_VISIT)
PERHAPS_VISIT = _among_words(
    rf"{_VISIT}|{_SHORT_VISIT}|{_COPY}|(study|exam|scan|fu|[vtdwm]|mri?)[-_ ]?\d+d?|bl|fu"
    r"|(hyper|sub)?acute|chronic|admission|discharge|early|late|relapse|recurrence"
    r"|(\d\d?[-_ ]?)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-_ ]?(19|20)\d\d"
)
"""What may be a visit where it is joined to a subject's name."""

_VISIT_FOLDER = re.compile(rf"(({_VISIT}|{_SHORT_VISIT}|{_COPY}|{_CONTAINER}|space)([-_ ]+|$)){{1,4}}", re.IGNORECASE)
_CONTAINERS = re.compile(rf"([-_ .]|({_CONTAINER})(?![^\W_]))*", re.IGNORECASE)
_DESCRIPTION = re.compile(rf"{_COPY}|{_CONTAINER}|{_TECHNIQUE}", re.IGNORECASE)


def is_visit(folder: str) -> bool:
    """Whether a folder below a subject is a visit, or a processed copy of one."""
    return bool(_VISIT_FOLDER.fullmatch(folder)) and not is_container(folder)


def is_container(folder: str) -> bool:
    """Whether it has only words such as "mri" or "nifti images"."""
    return bool(_CONTAINERS.fullmatch(folder))


def unexplained(name: str, contrasts: Contrasts) -> frozenset[str]:
    """The words that neither name a contrast nor describe a scan, so that they may name a person."""
    if name.lower() in contrasts.names:
        return frozenset()
    words = re.findall(r"[^\W_]+", re.sub(r"(run|echo|series)[-_ ](?=\d)", r"\1", name.casefold()))
    return frozenset(word for word in words if not (_DESCRIPTION.fullmatch(word) or contrasts.of(word)))


def spaced(name: str) -> str:
    """With a space between the words of "annaPre"."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)


def before_contrast(name: str, contrasts: Contrasts) -> str:
    """The "p02" of "p02_t2_tse"."""
    return next(
        (name[: word.start()].rstrip("-_ .") for word in re.finditer(r"[^\W_]+", name) if contrasts.of(word[0])), ""
    )


def without_prefix(name: str, prefix: str) -> str:
    """Drop a subject's name from the start of "anna_t2"."""
    return name[len(prefix) + 1 :] if name.startswith(tuple(prefix + mark for mark in "-_ ")) else name


def date_in(text: str) -> datetime.date | None:
    """The first date written as 2024-12-31, 2024_12_31 or 20241231."""
    if match := re.search(_DATE, text):
        with suppress(ValueError):
            return datetime.date.fromisoformat(re.sub(r"\D", "", match["day"]))
    return None
