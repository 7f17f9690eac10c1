"""Scans as they lie in a tree of folders, and whether a folder holds one subject or many."""

import logging
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from mrsynth.core.errors import MRSynthError
from mrsynth.datasets import names
from mrsynth.datasets.contrasts import Contrasts
from mrsynth.datasets.scans import Scan
from mrsynth.volumes.formats import ARCHIVE, is_archive, unread_format, volume_stem, volume_suffix

MOST_VISITS = 12  # a folder with more scans of one contrast, or more numbered studies, holds several people

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Found:
    """A scan whose subject is not known yet. Its name is a file's stem, or a series' description."""

    scan: Scan
    folders: tuple[str, ...]  # from the level that is being looked at, down to the scan
    above: tuple[str, ...] = ()  # the folders above that level that name a contrast or a visit
    is_dicom: bool = False
    has_own_folder: bool = False  # the last folder holds nothing but this series

    def down(self, *, remember: bool = False) -> "Found":
        """As seen from inside its first folder, which goes into `above` if told to `remember` it."""
        return replace(self, folders=self.folders[1:], above=(*self.above, self.folders[0]) if remember else self.above)

    def own_contrast(self, subject: str, contrasts: Contrasts) -> str:
        """By its own name, without the prefix `subject`, or else by the nearest folder's."""
        words = (names.without_prefix(self.scan.name, subject), *self.folders[::-1], *self.above[::-1])
        return next(filter(None, (contrasts.of(word, self.scan.modality) for word in words)), "")


Held = dict[str, list[Found]]  # by the name of a folder or a subject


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
    found += _series(root, others)
    unpacked = {one.folders[:depth] for one in found for depth in range(len(one.folders) + 1)}
    for path in archives:
        # A zip beside scans is most often the download that they came from.
        if path.relative_to(root).parts[:-1] in unpacked and path.stem.lower() not in contrasts.names:
            found.append(_file(root, Scan("", path.name, path, skip="a zip beside unpacked scans")))
            continue
        try:
            found += _series(root, [path])
        except MRSynthError as error:
            log.warning("%s", error)
            found.append(_file(root, Scan("", path.name, path, skip="a zip that cannot be read")))
    return found


def _file(root: Path, scan: Scan) -> Found:
    return Found(scan, scan.path.relative_to(root).parts[:-1])


def _series(root: Path, files: list[Path]) -> Iterator[Found]:
    """For now, a series' subject is its patient ID, unless that is an anonymiser's."""
    if not files:
        return
    from mrsynth.datasets.dicom import scan_of_series, series_among

    listing = series_among(files)
    neighbours = Counter(folder for folder, _ in listing)
    for folder, series in listing:
        scan = scan_of_series(series.patient_id if series.person.id else "", series, folder)
        parts = tuple(part.removesuffix(ARCHIVE) for part in folder.relative_to(root).parts)
        yield Found(scan, parts, is_dicom=True, has_own_folder=neighbours[folder] == 1)


def subjects_inside(folder: str, held: list[Found], contrasts: Contrasts, is_only: bool = False) -> list[str]:
    """The names of what look like two or more subjects inside a folder; none if it looks like one subject's.

    `held` is seen from inside the folder. One that `is_only`, without another beside it, needs less evidence.
    """
    used = [(one, kind) for one in held if (kind := one.own_contrast(folder, contrasts)) in contrasts.used]
    used = [(one, kind) for one, kind in used if not one.scan.skip]
    for doubts_visits in (False, True):
        branches: dict[str, set[str]] = defaultdict(set)
        for one, contrast in used:
            branches[branch_of(one, folder, contrasts, doubts_visits, is_only)].add(contrast)
        if not is_only and branches.get("", set()) >= set(contrasts.wanted):
            continue  # it has a whole case of its own, and the rest are copies or visits
        branches.pop("", None)
        # An exported patient has a folder for each study, so DICOM shows two people only by a contrast that repeats.
        repeats = sum(map(len, branches.values())) > len(set().union(*branches.values()))
        least = MOST_VISITS + 1 if doubts_visits and not (is_only or names.is_site(folder)) else 2
        if len(branches) >= least and (repeats or not all(one.is_dicom for one, _ in used)):
            return list(branches)
    return _subjects_in_names(folder, used, contrasts, is_only)


def branch_of(
    one: Found, subject: str, contrasts: Contrasts, doubts_visits: bool = False, is_only: bool = False
) -> str:
    """The folders above a scan that may be named after a person, inside the folder `subject`.

    With `doubts_visits`, names such as study_001 count too. See `subjects_inside` for `is_only`.
    """
    contrast = one.own_contrast(subject, contrasts)
    branch = []
    containers = one.folders[:-1] if one.has_own_folder else one.folders
    for folder in containers:
        name = names.without_prefix(folder, subject)
        is_visit = names.is_visit(name) or names.date_in(name) or (names.may_be_visit(name) and not doubts_visits)
        if not (is_visit or names.is_general(name) or contrasts.of(name) == contrast or name == subject):
            branch.append(folder)
    if is_only and one.is_dicom and not containers and not any(map(names.date_in, one.folders)):
        branch.append(one.scan.visit)  # nothing but its study tells it from the others
    return "/".join(branch)


def are_several(held: dict[names.Parts, set[str]]) -> bool:
    """Whether one folder's names, with the contrasts found under each, are several people's.

    "p1_t1, p1_t2, p2_t1" are. "3_t1, 4_t2, 5_t2" are one person's series.
    """
    by_prefix: dict[str, set[str]] = defaultdict(set)
    for parts, contrasts in held.items():
        by_prefix[parts.before] |= contrasts
    by_prefix.pop("", None)
    for contrast in set().union(*held.values()):
        sharing = [prefix for prefix, contrasts in by_prefix.items() if contrast in contrasts]
        if len(sharing) > 1 and any(len(by_prefix[prefix]) > 1 for prefix in sharing):
            return True
        if sum(contrast in some for some in held.values()) > MOST_VISITS:
            return True
    if sum(map(names.is_numbered, by_prefix)) > 1:
        return True
    # A single digit after a subject's name counts repeated scans.
    endings = [some for parts, some in held.items() if len(parts.after) >= (2 if parts.before else 1)]
    with_several_contrasts = sum(len(some) > 1 for some in endings)
    return with_several_contrasts >= 2 or (with_several_contrasts == 1 and len(endings) >= 3)


def person_parts(name: str, contrasts: Contrasts) -> names.Parts:
    """What is left of a name without its contrast and its visit."""
    parts = names.split_name(name, contrasts)
    before = names.split_visit(parts.before)[0]
    return names.Parts("" if names.is_visit(before) else before, "", parts.after)


def _subjects_in_names(subject: str, used: list[tuple[Found, str]], contrasts: Contrasts, is_only: bool) -> list[str]:
    """Files, and folders named after a contrast, may carry a subject's name beside the contrast."""
    places: dict[Hashable, dict[names.Parts, set[str]]] = defaultdict(lambda: defaultdict(set))
    plain: dict[Hashable, set[str]] = defaultdict(set)
    for one, contrast in used:
        place = tuple(folder for folder in one.folders if not contrasts.of(folder))
        carriers = [*filter(contrasts.of, one.folders), *([] if one.is_dicom else [one.scan.name])]
        for depth, name in enumerate(carriers):
            parts = person_parts(names.without_prefix(name, subject), contrasts)
            if (parts.before or len(parts.after) >= (1 if is_only else 2)) and not names.may_be_visit(parts.before):
                places[place, depth][parts].add(contrast)
            else:
                plain[place, depth].add(contrast)
    for key, held in places.items():
        if not is_only and plain[key] >= set(contrasts.wanted):
            continue  # t1 and t2 are the subject's, and t1_smooth and t2_smooth are made from them
        prefixes = {parts.before for parts in held if not (parts.before.isdigit() or parts.before == "")}
        if are_several(held) or (is_only and len(prefixes) > 1):
            return ["_".join(filter(None, (parts.before, parts.after))) for parts in held]
    return []
