"""The mark that says an image is synthetic, and which model made it. Needs only the standard library."""

import json
import re
from dataclasses import asdict, dataclass, replace
from typing import Protocol

from mrsynth.core.contrasts import CT, Contrast

FULL_KEY = "MRSynthesis_SYNTHETIC"  # NRRD and MetaImage keep any key
NOTE_KEY = "ITK_FileNotes"  # NIfTI's `descrip`
FINGERPRINT_KEY = "aux_file"  # NIfTI's other free text, of 23 characters
KEYS = (FULL_KEY, NOTE_KEY, FINGERPRINT_KEY)

COPY_PREFIX = "MRSynthesis "  # with a role, in place of a fingerprint

NOTE_LENGTH = 79
NOTE = re.compile(r"SYNTHETIC (\S*) ([a-z ]+?)( in HU| not in HU)?( WARNED)?; ([^;]*);? ?(.*)")
LOST_WARNINGS = "This image was made with warnings, for which a NIfTI header has no room."


class Tagged(Protocol):
    """A SimpleITK image, or a file reader that has read a header."""

    def HasMetaDataKey(self, key: str) -> bool: ...
    def GetMetaData(self, key: str) -> str: ...


class Taggable(Tagged, Protocol):
    def SetMetaData(self, key: str, value: str) -> None: ...


@dataclass(frozen=True)
class Provenance:
    """What the mark of a synthetic image says."""

    model: str
    identity: str
    contrast: str
    kind: str = "image"  # or "expected error", or "difference"
    warnings: tuple[str, ...] = ()
    fingerprint: str = ""  # a hash of the input, by which a batch knows what is done
    unit: str = ""  # "HU" for a CT in true Hounsfield units, and for its maps

    @property
    def is_windowed_ct(self) -> bool:
        """A CT whose values are not Hounsfield units, as the published recipes give it."""
        return Contrast(self.contrast).is_ct and self.unit != CT.unit

    @property
    def label(self) -> str:
        """The contrast as titles show it."""
        return ("WINDOWED " if self.is_windowed_ct else "") + Contrast(self.contrast).label

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Provenance":
        """Read a mark. A damaged one still marks its image, as made by an unknown model."""
        try:
            fields = json.loads(text)
            model, identity, contrast, kind = (str(fields[name]) for name in ("model", "identity", "contrast", "kind"))
            warnings = tuple(map(str, fields["warnings"]))
            fingerprint, unit = (str(fields.get(name, "")) for name in ("fingerprint", "unit"))
            return cls(model, identity, contrast, kind, warnings, fingerprint, unit)
        except (ValueError, KeyError, TypeError):
            return UNKNOWN


UNKNOWN = Provenance("unknown", "", "mr")


def mark_synthetic(image: Taggable, provenance: Provenance) -> None:
    """Mark a SimpleITK image in place. SimpleITK's filters return unmarked images."""
    contrast = "-".join(provenance.contrast.upper().split())
    warned = " WARNED" if provenance.warnings else ""
    unit = " not in HU" if provenance.is_windowed_ct else " in HU" if provenance.unit == CT.unit else ""
    note = f"SYNTHETIC {contrast} {provenance.kind}{unit}{warned}; {provenance.identity}; {provenance.model}"
    image.SetMetaData(FULL_KEY, provenance.to_json())
    image.SetMetaData(NOTE_KEY, re.sub(r"[^ -~]", "?", note)[:NOTE_LENGTH])
    image.SetMetaData(FINGERPRINT_KEY, provenance.fingerprint or "SYNTHETIC")


def provenance_of(image: Tagged) -> Provenance | None:
    """The mark of a synthetic image; None for any other."""
    full, note, fingerprint = (image.GetMetaData(key) if image.HasMetaDataKey(key) else "" for key in KEYS)
    if full:
        return Provenance.from_json(full)
    if match := NOTE.fullmatch(note):
        contrast, kind, in_unit, warned, identity, model = match.groups()
        warnings = (LOST_WARNINGS,) if warned else ()
        fingerprint, unit = fingerprint.removeprefix("SYNTHETIC"), CT.unit if in_unit == " in HU" else ""
        return Provenance(model, identity, contrast.lower(), kind, warnings, fingerprint, unit)
    return UNKNOWN if note.startswith("SYNTHETIC") else None


def mark_copy(image: Taggable, role: str) -> None:
    """Note in place that an image is a scan that was "converted" or "resampled", so that a rerun may replace it."""
    if provenance := provenance_of(image):
        mark_synthetic(image, replace(provenance, fingerprint=COPY_PREFIX + role))
    else:
        image.SetMetaData(FINGERPRINT_KEY, COPY_PREFIX + role)


def copy_role_of(image: Tagged) -> str:
    """The role that `mark_copy` noted; empty if there is none."""
    text = image.GetMetaData(FINGERPRINT_KEY) if image.HasMetaDataKey(FINGERPRINT_KEY) else ""
    return text.removeprefix(COPY_PREFIX) if text.startswith(COPY_PREFIX) else ""


def own_keys(image: Tagged) -> tuple[str, ...]:
    """The metadata that may be written with an image: our marks, and nothing that could name a patient."""
    if provenance_of(image):
        return KEYS
    return (FINGERPRINT_KEY,) if copy_role_of(image) else ()
