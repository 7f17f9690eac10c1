"""Which series a DICOM folder holds."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from pydicom.dataset import Dataset

from mrsynth.core.identity import KEYWORDS, Person
from mrsynth.volumes.dicom.headers import NO_POSITIONS, Contents, Frame, sort_files, text
from mrsynth.volumes.dicom.quiet import quiet_pydicom
from mrsynth.volumes.dicom.sources import DicomFile, DicomSource, folder_of
from mrsynth.volumes.dicom.stacks import beyond, rejoined, stacks_of
from mrsynth.volumes.provenance import UNKNOWN, Provenance

PRIVATE_GROUP, PRIVATE_CREATOR, PRIVATE_MARK = 0x0011, "MRSynthesis", 0x01
PLANES = ("sagittal", "coronal", "axial")  # by the LPS axis that the slices' normal is nearest to
REFORMAT_TYPES = {"REFORMATTED", "MPR", "MIP", "MINIP", "AVERAGE", "PROJECTION IMAGE", "CSA MPR", "CSA MIP"}
NO_AGENT = ("", "no", "none", "0")


@dataclass(frozen=True)
class Series:
    """One stack of parallel slices. A DICOM series with several, such as two echoes, gives "5.1" and "5.2"."""

    uid: str
    number: str
    part: int  # counted from 1; 0 if the series is a single stack
    modality: str
    description: str
    patient_id: str
    patient_name: str
    patient_issuer: str  # of the ID
    birth_date: str  # YYYYMMDD
    study_uid: str
    date: str  # YYYYMMDD
    provenance: Provenance | None  # of a synthetic series
    unusable: str  # why it is not a volume: "a localizer", "colour images", ...
    frames: tuple[Frame, ...] = field(repr=False)
    damaged: tuple[DicomFile, ...] = ()  # files of the series whose header cannot be read
    left_out: tuple[DicomFile, ...] = ()  # files that may be its end slices, but do not fit the stack
    kernel: str = ""  # of a CT's reconstruction
    window_width: float = 0.0  # in which the scanner means it to be shown; 0 if not stated
    body_part: str = ""
    enhanced: bool = False  # with a contrast agent

    @property
    def person(self) -> Person:
        return Person.of(dict(zip(KEYWORDS, self.patient, strict=True)))

    @property
    def patient(self) -> tuple[str, ...]:
        """The patient's details as they are written, in the order of `identity.KEYWORDS`."""
        return self.patient_id, self.patient_issuer, self.patient_name, self.birth_date

    @property
    def files(self) -> list[DicomFile]:
        return list(dict.fromkeys(frame.path for frame in self.frames))

    @cached_property
    def slices(self) -> int:
        return len({frame.position for frame in self.frames})

    @property
    def plane(self) -> str:
        """One of `PLANES`; empty without frames."""
        return PLANES[np.abs(self.frames[0].axes[2]).argmax()] if self.frames else ""

    @property
    def origin(self) -> str:
        """Either "original", "reformat", "derived" for any other computed image, or empty if it is not stated."""
        image_type = self.frames[0].image_type if self.frames else ()
        if REFORMAT_TYPES.intersection(image_type):
            return "reformat"
        return image_type[0].lower() if image_type[:1] in (("ORIGINAL",), ("DERIVED",)) else ""

    @property
    def label(self) -> str:
        """What `--series` takes."""
        return f"{self.number or self.uid}.{self.part}" if self.part else self.number or self.uid

    @property
    def full_label(self) -> str:
        """The same, and unique among studies."""
        return f"{self.uid}.{self.part}" if self.part else self.uid

    @property
    def summary(self) -> str:
        """Such as "CT, Brain, 28 slices of 5 mm, axial, kernel H30s, original"."""
        words = [self.modality, self.description, self.unusable]
        if self.frames:
            thickness = sorted({round(frame.thickness, 2) for frame in self.frames if frame.thickness > 0})
            mm = " to ".join(f"{value:g}" for value in dict.fromkeys(thickness[:1] + thickness[-1:]))
            size = f"{self.slices} slice{'s' * (self.slices != 1)}" + (f" of {mm} mm" if mm else "")
            echo = self.frames[0].repeats[0] if self.part else ""
            words += [echo, size, self.plane, self.kernel and f"kernel {self.kernel}", self.origin]
        return ", ".join(filter(None, [*words, "with contrast agent" * self.enhanced]))


@quiet_pydicom()
def list_series(source: DicomSource) -> list[Series]:
    """Every image series in a folder and below it, in a zip, or among the given files. No pixels are read."""
    listing = [series for contents in rejoined(sort_files(source)) for series in _series_of(contents)]
    listing.sort(key=lambda series: (series.patient_id, series.date, series.number.zfill(12), series.part))
    return _told_apart(listing)


def _told_apart(listing: list[Series]) -> list[Series]:
    """Number as parts the series of different people or studies that share their UID, number and folder."""
    keys = [(one.uid, one.number, folder_of(one.frames[0].path)) if one.frames else None for one in listing]
    labels = Counter((key, series.part) for key, series in zip(keys, listing, strict=True))
    clashing = {key for (key, _), count in labels.items() if key and count > 1}
    seen: Counter[object] = Counter()
    for index, key in enumerate(keys):
        if key in clashing:
            seen[key] += 1
            listing[index] = replace(listing[index], part=seen[key])
    return listing


def _series_of(contents: Contents) -> list[Series]:
    header = contents.header
    stacks, odd = stacks_of(contents.frames)
    whole = {frame.sop_uid for frame in contents.frames}
    reason = next(iter(contents.unusable.values()), "damaged")
    shared = Series(
        uid=text(header, "SeriesInstanceUID"),
        number=text(header, "SeriesNumber"),
        part=0,
        modality=text(header, "Modality"),
        description=text(header, "SeriesDescription") or text(header, "ProtocolName"),
        patient_id=text(header, "PatientID"),
        patient_name=text(header, "PatientName"),
        patient_issuer=text(header, "IssuerOfPatientID"),
        birth_date=text(header, "PatientBirthDate"),
        study_uid=text(header, "StudyInstanceUID"),
        date=text(header, "StudyDate") or text(header, "SeriesDate"),
        provenance=_provenance(header),
        unusable="" if stacks else "a localizer" if contents.frames else reason,
        frames=(),
        damaged=tuple(path for uid, path in contents.damaged.items() if uid not in whole),
        kernel=text(header, "ConvolutionKernel").replace("\\", " "),
        window_width=_window_width(header),
        body_part=text(header, "BodyPartExamined"),
        enhanced=text(header, "ContrastBolusAgent").lower() not in NO_AGENT,
    )
    if not stacks:
        return [shared]
    unplaced = [path for path, why in contents.unusable.items() if why == NO_POSITIONS]
    left_out = tuple(dict.fromkeys([*(frame.path for frame in beyond(max(stacks, key=len), odd)), *unplaced]))
    return [
        replace(shared, part=part if len(stacks) > 1 else 0, frames=tuple(stack), left_out=left_out)
        for part, stack in enumerate(stacks, 1)
    ]


def _window_width(header: Dataset) -> float:
    try:
        return float(text(header, "WindowWidth").partition("\\")[0])
    except ValueError:
        return 0.0


def _provenance(header: Dataset) -> Provenance | None:
    try:
        mark = header.private_block(PRIVATE_GROUP, PRIVATE_CREATOR)[PRIVATE_MARK].value
    except KeyError:  # other makers' images, or ours after an anonymiser
        marked = text(header, "SyntheticData") == "YES" or "SYNTHETIC" in text(header, "ImageType").split("\\")
        return UNKNOWN if marked else None
    return Provenance.from_json(mark)
