"""What our headers say: that an image is synthetic, which model made it, and its warnings.

Needs only the standard library.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Protocol

from mrsynth.core.contrasts import CT, Contrast
from mrsynth.core.notices import Notice

FULL_KEY = "MRSynthesis_SYNTHETIC"  # NRRD and MetaImage keep any key, and NIfTI has it in an extension
NOTE_KEY = "ITK_FileNotes"  # NIfTI's `descrip`
FINGERPRINT_KEY = "aux_file"  # NIfTI's other free text, of 23 characters
KEYS = (FULL_KEY, NOTE_KEY, FINGERPRINT_KEY)
WARNINGS_KEY = "MRSynthesis_WARNINGS"  # of reading or registering any scan, synthetic or not

NOTE_LENGTH = 79
NOTE = re.compile(r"SYNTHETIC (\S*) ([a-z ]+?)( in HU| not in HU)?( WARNED)?; ([^;]*);? ?(.*)")
LOST_WARNINGS = Notice("lost-warnings", "This image was made with warnings, but their text was not kept with it.")


class OutputKind(StrEnum):
    """What a synthetic volume shows."""

    IMAGE = "image"
    EXPECTED_ERROR = "expected error"
    DIFFERENCE = "difference"
    LABELS = "labels"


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
    kind: str = OutputKind.IMAGE  # a file of a later release may hold another
    warnings: tuple[Notice, ...] = ()
    fingerprint: str = ""  # a hash of the input, by which a batch knows what is done
    unit: str = ""  # "HU" for a CT in true Hounsfield units, and for its maps
    volumes: tuple[tuple[str, float], ...] = ()  # of a label map: each structure's name and millilitres

    @property
    def is_windowed_ct(self) -> bool:
        """A CT whose values are not Hounsfield units, as the published recipes give it."""
        return Contrast(self.contrast).is_ct and self.unit != CT.unit

    @property
    def label(self) -> str:
        """The contrast as titles show it."""
        return ("WINDOWED " if self.is_windowed_ct else "") + Contrast(self.contrast).label

    def to_json(self) -> str:
        codes = [[getattr(one, "code", ""), getattr(one, "severity", "warning")] for one in self.warnings]
        return json.dumps(asdict(self) | {"codes": codes})

    @classmethod
    def from_json(cls, text: str) -> "Provenance":
        """Read a mark. A damaged one still marks its image, as made by an unknown model."""
        try:
            fields = json.loads(text)
            model, identity, contrast, kind = (str(fields[name]) for name in ("model", "identity", "contrast", "kind"))
            texts = fields["warnings"]
            codes = fields.get("codes", [["", "warning"]] * len(texts))  # release 0.3.0 stored none
            warnings = tuple(
                Notice(str(code), str(text), severity) for text, (code, severity) in zip(texts, codes, strict=True)
            )
            fingerprint, unit = (str(fields.get(name, "")) for name in ("fingerprint", "unit"))
            volumes = tuple((str(name), float(ml)) for name, ml in fields.get("volumes", ()))
            return cls(model, identity, contrast, kind, warnings, fingerprint, unit, volumes)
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


def warnings_of(image: Tagged) -> tuple[Notice, ...]:
    """Those that `keep_warnings` left on a scan. A synthesis has its own in its mark."""
    if not image.HasMetaDataKey(WARNINGS_KEY):
        return ()
    try:
        return tuple(map(Notice.from_dict, json.loads(image.GetMetaData(WARNINGS_KEY))))
    except (ValueError, KeyError, TypeError):
        return (LOST_WARNINGS,)


def keep_warnings(image: Taggable, warnings: Iterable[Notice]) -> None:
    """Add warnings to a scan in place. They go into its files, and onto all that is made from it."""
    if kept := dict.fromkeys((*warnings_of(image), *warnings)):
        image.SetMetaData(WARNINGS_KEY, json.dumps([warning.to_dict() for warning in kept]))


def own_notes(image: Tagged) -> dict[str, str]:
    """The metadata that may be written with an image: our marks, and nothing that could name a patient."""
    keys = (*KEYS, WARNINGS_KEY) if provenance_of(image) else (WARNINGS_KEY,)
    return {key: image.GetMetaData(key) for key in keys if image.HasMetaDataKey(key)}
