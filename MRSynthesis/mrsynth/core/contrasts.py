"""What a contrast is. Needs only the standard library, so Slicer's own process can use it."""

import re
from dataclasses import dataclass

from mrsynth.core.errors import MRSynthError


@dataclass(frozen=True)
class Modality:
    name: str  # as DICOM's Modality attribute has it
    unit: str
    air: float  # in that unit
    storage_class: str  # the SOP class UID of its DICOM images


CT = Modality("CT", "HU", -1000.0, "1.2.840.10008.5.1.4.1.1.2")
MR = Modality("MR", "a.u.", 0.0, "1.2.840.10008.5.1.4.1.1.4")

_CT_WORDS = {"ct", "cta", "cbct", "cect", "ncct", "mvct"}


class Contrast(str):
    """A kind of image, known by its name in lower case: "ct", "t1", "flair", or a name of the user's own.

    The name says the modality. One that has "ct" as a word, such as "ct-contrast", is CT, as are "cta", "cbct",
    "cect", "ncct" and "mvct". Every other is MR.
    """

    __slots__ = ()

    @property
    def modality(self) -> Modality:
        return CT if _CT_WORDS.intersection(re.findall("[a-z]+", self)) else MR

    @property
    def is_ct(self) -> bool:
        return self.modality is CT

    @property
    def is_cone_beam(self) -> bool:
        """Whether this is a cone-beam or megavoltage CT, whose values need not be HU."""
        return not {"cbct", "mvct"}.isdisjoint(re.findall("[a-z]+", self))

    @property
    def label(self) -> str:
        """As titles and messages show it."""
        return self.upper()


def parse_contrast(text: str) -> Contrast:
    """One name, as a user typed it."""
    name = text.strip().lower()
    if not re.fullmatch(r"\w[\w-]*", name):
        raise MRSynthError(f"'{text}' is no contrast name. Use letters, digits and hyphens, as in ct or t2.")
    return Contrast(name)


def parse_contrasts(text: str) -> tuple[Contrast, ...]:
    """One or more names joined by plus signs, as in "t1+t2"."""
    contrasts = tuple(map(parse_contrast, text.split("+")))
    if len(set(contrasts)) < len(contrasts):
        raise MRSynthError(f"'{text}' names a contrast twice.")
    return contrasts
