"""Which series a DICOM folder holds."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property

from pydicom.dataset import Dataset

from mrsynth.core.identity import KEYWORDS, Person
from mrsynth.volumes.dicom.headers import NO_POSITIONS, Contents, Frame, read_header, sort_files, text
from mrsynth.volumes.dicom.quiet import quiet_pydicom
from mrsynth.volumes.dicom.sources import DicomFile, DicomSource, folder_of
from mrsynth.volumes.dicom.stacks import beyond, rejoined, stacks_of
from mrsynth.volumes.dicom.traits import Traits, traits_of
from mrsynth.volumes.provenance import UNKNOWN, Provenance

PRIVATE_GROUP, PRIVATE_CREATOR, PRIVATE_MARK = 0x0011, "MRSynthesis", 0x01


@dataclass(frozen=True)
class Series:
    """One stack of parallel slices. A DICOM series with several, such as two echoes, gives "5.1" and "5.2"."""

    uid: str
    number: str
    part: int  # counted from 1; 0 if the series is a single stack
    modality: str
    description: str
    patient: tuple[str, ...] = field(repr=False)  # the details as they are written, in the order of `KEYWORDS`
    study_uid: str
    date: str  # YYYYMMDD
    provenance: Provenance | None  # of a synthetic series
    unusable: str  # why it is not a volume: "a localizer", "colour images", ...
    frames: tuple[Frame, ...] = field(repr=False)
    damaged: tuple[DicomFile, ...] = ()  # files of the series whose header cannot be read
    left_out: tuple[DicomFile, ...] = ()  # files that may be its end slices, but do not fit the stack

    @property
    def person(self) -> Person:
        return Person.of(dict(zip(KEYWORDS, self.patient, strict=True)))

    @property
    def patient_id(self) -> str:
        return self.patient[KEYWORDS.index("PatientID")]

    @property
    def files(self) -> list[DicomFile]:
        return list(dict.fromkeys(frame.path for frame in self.frames))

    @cached_property
    def slices(self) -> int:
        return len({frame.position for frame in self.frames})

    @property
    def header(self) -> Dataset:
        """That of the middle frame's file. The stacks of one series, such as two echoes, may differ in it."""
        return (read_header(self.frames[len(self.frames) // 2].path) if self.frames else None) or Dataset()

    @cached_property
    def traits(self) -> Traits:
        return traits_of(self.header, self.frames[len(self.frames) // 2].index if self.frames else 0)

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
            count = "1 slice" if self.slices == 1 else f"{self.slices} slices"
            echo, traits = self.frames[0].repeats[0] if self.part else "", self.traits
            words += [echo, f"{count} of {mm} mm" if mm else count, traits.plane]
            words += [f"kernel {traits.kernel}" if traits.kernel else "", traits.origin]
            words.append("with contrast agent" if traits.has_agent else "")
        return ", ".join(filter(None, words))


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
        patient=tuple(text(header, keyword) for keyword in KEYWORDS),
        study_uid=text(header, "StudyInstanceUID"),
        date=text(header, "StudyDate") or text(header, "SeriesDate"),
        provenance=_provenance(header),
        unusable="" if stacks else "a localizer" if contents.frames else reason,
        frames=(),
        damaged=tuple(path for uid, path in contents.damaged.items() if uid not in whole),
    )
    if not stacks:
        return [shared]
    unplaced = [path for path, why in contents.unusable.items() if why == NO_POSITIONS]
    left_out = tuple(dict.fromkeys([*(frame.path for frame in beyond(max(stacks, key=len), odd)), *unplaced]))
    return [
        replace(shared, part=part if len(stacks) > 1 else 0, frames=tuple(stack), left_out=left_out)
        for part, stack in enumerate(stacks, 1)
    ]


def _provenance(header: Dataset) -> Provenance | None:
    try:
        mark = header.private_block(PRIVATE_GROUP, PRIVATE_CREATOR)[PRIVATE_MARK].value
    except KeyError:  # other makers' images, or ours after an anonymiser
        marked = text(header, "SyntheticData") == "YES" or "SYNTHETIC" in text(header, "ImageType").split("\\")
        return UNKNOWN if marked else None
    return Provenance.from_json(mark)
