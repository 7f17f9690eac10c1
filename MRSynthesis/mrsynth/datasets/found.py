"""The scans below a folder, before it is known whose they are."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from mrsynth.core.errors import MRSynthError
from mrsynth.core.identity import combined
from mrsynth.datasets.contrasts import Contrasts
from mrsynth.datasets.scans import LEFT_OUT, SPLIT_NAMES, Scan, warn
from mrsynth.volumes.formats import ARCHIVE, is_archive, unread_format, volume_stem, volume_suffix

UNPACKED = "a zip beside unpacked scans"


@dataclass(frozen=True)
class Found:
    """A file, whose scan is named by its stem, or a series, which is named by its header and its patient ID."""

    scan: Scan
    parts: tuple[str, ...]  # its folders below the dataset, and then a file's stem
    is_dicom: bool = False
    has_own_folder: bool = False  # the last folder holds nothing but this series

    def without_split(self) -> "Found":
        """A folder named after a split sets the split, at any depth, and is otherwise passed over."""
        for place, folder in enumerate(self.parts if self.is_dicom else self.parts[:-1]):
            if split := SPLIT_NAMES.get(folder.lower()):
                parts = self.parts[:place] + self.parts[place + 1 :]
                return replace(self, scan=replace(self.scan, split=split), parts=parts)
        return self


def find_scans(root: Path, files: Iterable[Path], contrasts: Contrasts) -> list[Found]:
    """The volume files among `files`, which lie below `root`, then the DICOM series."""
    found, archives, others = [], [], []
    for path in files:
        if volume_suffix(path):
            found.append(_file(root, Scan("", volume_stem(path), path)))
        elif is_archive(path):
            archives.append(path)
        elif (kind := unread_format(path)).endswith(" file") and contrasts.of(stem := path.name.split(".")[0]):
            found.append(_file(root, Scan("", stem, path, skip=f"{kind}, which is not read")))
        else:
            others.append(path)
    found = _without_link_targets([*found, *_series(root, others)])
    return [*found, *_zipped(root, archives, found, contrasts)]


def _file(root: Path, scan: Scan) -> Found:
    return Found(scan, (*scan.path.relative_to(root).parts[:-1], scan.name))


def _series(root: Path, files: list[Path]) -> Iterator[Found]:
    if not files:
        return
    from mrsynth.datasets.dicom import scan_of_series, series_among

    listing = series_among(files)
    neighbours = Counter(folder for folder, _ in listing)
    for folder, series in listing:
        scan = scan_of_series(series.patient_id if series.person.id else "", series, folder)
        parts = tuple(part.removesuffix(ARCHIVE) for part in folder.relative_to(root).parts)
        yield Found(scan, parts, is_dicom=True, has_own_folder=neighbours[folder] == 1)


def _without_link_targets(found: list[Found]) -> list[Found]:
    """Split folders are often made of links into another folder of the dataset."""
    in_splits = {os.path.realpath(one.scan.path) for one in found if one.without_split() is not one}
    if not in_splits:
        return found
    return [one for one in found if one.without_split() is not one or os.path.realpath(one.scan.path) not in in_splits]


def _zipped(root: Path, archives: list[Path], unpacked: list[Found], contrasts: Contrasts) -> Iterator[Found]:
    """The series in zips. A zip that the unpacked scans may have come from is skipped, or its patients count twice."""
    if not archives:
        return
    scans = [one for one in unpacked if one.is_dicom or contrasts.of(" ".join(one.parts[-2:])) in contrasts.used]
    folders = {one.parts[:depth] for one in scans for depth in range(len(one.parts) + 1)}
    converted = {one.parts[:depth] for one in scans if not one.is_dicom for depth in range(len(one.parts))}
    known = {(one.scan.series, one.scan.person, one.scan.visit) for one in scans if one.is_dicom}
    zips_in = Counter(path.parent for path in archives)
    for path in archives:
        place = path.relative_to(root).with_suffix("").parts
        try:
            series = [] if place in folders else list(_series(root, [path]))
        except MRSynthError as error:
            warn(LEFT_OUT, str(error))
            yield _file(root, Scan("", path.name, path, skip="a zip that cannot be read"))
            continue
        is_one_of_many = zips_in[path.parent] > 1 and combined(one.scan.person for one in series) is not None
        if series and place[:-1] in converted and not (is_one_of_many or path.stem.lower() in contrasts.names):
            warn(LEFT_OUT, f"{path} is left out, since the files beside it may have been made from it.")
            series = []
        new = [one for one in series if (one.scan.series, one.scan.person, one.scan.visit) not in known]
        yield from new or [_file(root, Scan("", path.name, path, skip=UNPACKED))]
