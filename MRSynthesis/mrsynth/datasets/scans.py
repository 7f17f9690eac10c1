"""What a dataset is made of."""

import datetime
import hashlib
import logging
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Final, Literal

from mrsynth.core.errors import MRSynthError
from mrsynth.core.identity import Person, content_digest
from mrsynth.volumes.payload import files_of

if TYPE_CHECKING:
    import SimpleITK as sitk

    from mrsynth.volumes.dicom.sources import DicomFile

Split = Literal["train", "validation", "test"]
GivenSplit = Split | Literal[""]  # empty unless the dataset names one
TRAIN: Final = "train"
VALIDATION: Final = "validation"
TEST: Final = "test"
SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}

LEFT_OUT, KEPT_APART, JOINED = "left-out", "kept-apart", "joined"


def warn(code: str, text: str, count: int = 1) -> None:
    """Log a warning about the first of `count` cases. It names files or people, so no result keeps it as a notice."""
    more = f" The same goes for {count - 1} more." if count > 1 else ""
    logging.getLogger(__package__).warning("%s%s", text, more, extra={"code": code})


@dataclass(frozen=True)
class Scan:
    """One volume file or DICOM series."""

    subject: str
    name: str  # the words that the contrast patterns see
    path: Path  # a volume file, or a folder or zip with the series in it
    series: str = ""  # as `--series` takes it
    files: tuple["DicomFile", ...] = field(default=(), repr=False)  # of the series, which spares a second search
    modality: str = ""  # DICOM's
    date: datetime.date | None = None
    visit: str = ""  # scans without a date pair only within a visit
    rank: tuple[int, ...] = ()  # of one visit's scans of one contrast, the highest is taken
    contrast: str = ""  # if empty, the patterns decide
    case: str = ""  # a subject's scans with the same label belong together, whatever their dates
    split: GivenSplit = ""
    skip: str = ""  # why it is not to be used

    # The evidence of whose it is, which `people.find_subjects` weighs.
    site: Path = Path()  # the dataset, or the part of it, within which a subject's name means one person
    folder: str = ""  # the subject's folder or file prefix; empty where the user has named the subject
    person: Person = field(default_factory=Person, repr=False)  # as its header says
    confirmed: bool = False  # the user vouches for the subject, whatever the header says
    listed_as: str = ""  # the subject as the dataset spells it, which a namesake elsewhere may share

    def read(self) -> "sitk.Image":
        """The volume, in LPS mm."""
        if self.files:
            from mrsynth.volumes.dicom.reading import read_dicom

            return read_dicom(self.files, self.series or None)
        from mrsynth.volumes.files import read_volume

        return read_volume(self.path, self.series or None, self.contrast)

    @cached_property
    def digest(self) -> str:
        """A hash of the files' bytes, which moving or renaming them does not change. Caches and runs store it."""
        parts = [self.series.encode()]
        for path in self.files or _volume_files(self.path):
            with path.open("rb") as file:
                parts.append(hashlib.file_digest(file, "sha256").digest())  # type: ignore[call-overload]
        return hashlib.sha256(b"".join(sorted(parts))).hexdigest()[:24]

    @cached_property
    def content(self) -> str:
        """The `content_digest` of the voxels, which is the same in any file format. It reads the scan."""
        return content_digest(self.read())


@dataclass(frozen=True)
class Case:
    """One subject's scans that belong together, by contrast. At least one is of a contrast that was asked for."""

    subject: str  # one person, and no other has this name
    name: str  # unique in the dataset: the subject, with a number if there are several visits
    scans: dict[str, Scan]
    split: GivenSplit = ""
    masks: dict[str, Scan] = field(default_factory=dict)  # by name, as "lesion_mask"

    @property
    def listed_as(self) -> str:
        """The subject as its dataset spells it: "01" for the subject "01 (siteA)"."""
        return next(iter(self.scans.values())).listed_as or self.subject

    def has(self, *contrasts: str) -> bool:
        """Whether the case has a scan of each of `contrasts`."""
        return all(contrast in self.scans for contrast in contrasts)


def _volume_files(path: Path) -> set[Path]:
    """A header and the data files that it names. Stored digests of .mhd and .nhdr cover all files of their stem."""
    files = {path}
    with suppress(MRSynthError):  # reading the scan will say which data file is missing
        files.update(files_of(path))
    if path.suffix.lower() in (".mhd", ".nhdr"):
        files.update(_files_by_stem(path.parent, path.parent.stat().st_mtime_ns).get(path.stem, ()))
    return files


@lru_cache(maxsize=4)
def _files_by_stem(folder: Path, changed_ns: int) -> dict[str, list[Path]]:
    """Kept until the folder changes, as listing it for each of its files would take quadratic time."""
    files = defaultdict(list)
    for path in filter(Path.is_file, folder.iterdir()):
        for end in (place for place, character in enumerate(path.name) if character == "."):
            files[path.name[:end]].append(path)
    return files
