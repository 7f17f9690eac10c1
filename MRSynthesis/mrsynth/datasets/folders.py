"""The scans of a dataset folder, each with the subject that its place in the tree gives it."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from mrsynth.core.errors import MRSynthError
from mrsynth.datasets import names
from mrsynth.datasets.contrasts import Contrasts
from mrsynth.datasets.flat import by_name_in_file
from mrsynth.datasets.found import (
    MOST_VISITS,
    Found,
    Held,
    are_several,
    branch_of,
    find_scans,
    person_parts,
    subjects_inside,
)
from mrsynth.datasets.scans import SPLIT_NAMES, Scan
from mrsynth.datasets.standards import standard_scans
from mrsynth.datasets.walk import files_below
from mrsynth.volumes.contrast_names import MASK

log = logging.getLogger(__name__)


def scans_in(root: Path, contrasts: Contrasts) -> Iterator[Scan]:
    """Every scan in or below the folder `root`."""
    standard, files = standard_scans(root, list(files_below(root)), contrasts)
    scans = [
        *standard,
        *_Tree(root, contrasts).scans(root, find_scans(root, files, contrasts), has_others=bool(standard)),
    ]
    for scan in scans:
        if not (scan.skip or scan.files or os.path.exists(scan.path)):  # noqa: PTH110
            log.warning("%s is a link that leads nowhere, and is left out.", scan.path)
            scan = replace(scan, skip="a link that leads nowhere")
        yield scan


class _Tree:
    """Finds the level of the tree that names the subjects."""

    def __init__(self, root: Path, contrasts: Contrasts) -> None:
        self._root, self._site, self._contrasts = root, root.absolute(), contrasts
        self._has_said_visits = False

    def scans(self, folder: Path, found: list[Found], has_others: bool = False) -> Iterator[Scan]:
        """`found` is seen from `folder`. If the dataset `has_others` elsewhere, the folder is not one subject's."""
        while True:
            tops = _by_first_folder(found)
            for name in [name for name in tops if name.lower() in SPLIT_NAMES]:
                scans = self.scans(folder / name, [one.down() for one in tops.pop(name)])
                yield from (replace(scan, split=SPLIT_NAMES[name.lower()]) for scan in scans)
                has_others = True
            deeper = self._past_sorting_folders(tops) or self._past_only_folder(tops, is_all=folder == self._root)
            if not deeper:
                break
            found = [one for name, held in tops.items() for one in deeper.get(name, held)]
        yield from self._subjects(folder, tops, has_others)

    def _past_sorting_folders(self, tops: Held) -> Held:
        """Step into folders that sort by contrast or visit: T1/anna, baseline/anna, and anna_t1 beside anna_t2."""
        labels = {}
        for name, held in tops.items():
            parts = names.split_name(name, self._contrasts)
            # A subject with the initials PD holds other contrasts than its name says.
            if name and parts.rest and self._held_contrasts(name, held) <= {self._contrasts.of(name)}:
                labels[name] = parts.before or parts.after
            elif name and (names.is_general(name) or names.is_visit(name)):
                labels[name] = ""
        labelled = [label for label in labels.values() if label]
        others = any(name and name not in labels and self._held_contrasts(name, held) for name, held in tops.items())
        if others or len(set(labelled)) == len(labelled):
            labels = {name: label for name, label in labels.items() if not label}
        return {name: [_relabelled(one, label) for one in tops[name]] for name, label in labels.items()}

    def _past_only_folder(self, tops: Held, is_all: bool) -> Held:
        """Step into a folder that holds every subject: the dataset was given one level too high.

        `is_all` is false within a split folder, which may well have a single subject.
        """
        holding = [name for name, held in tops.items() if name and self._held_contrasts(name, held, by_folder=True)]
        if len(holding) != 1:
            return {}
        inside = [one.down() for one in tops[holding[0]]]
        has_splits = any(one.folders[1:] and one.folders[0].lower() in SPLIT_NAMES for one in inside)
        is_dataset = has_splits or subjects_inside(holding[0], inside, self._contrasts, is_only=is_all)
        return {holding[0]: inside} if is_dataset else {}

    def _held_contrasts(self, folder: str, held: list[Found], by_folder: bool = False) -> set[str]:
        """The contrasts in use inside a folder. A contrast folder above it gives one only if `by_folder`."""
        inside = (one.down() if by_folder else replace(one.down(), above=()) for one in held if not one.scan.skip)
        return {one.own_contrast(folder, self._contrasts) for one in inside} & set(self._contrasts.used)

    def _subjects(self, folder: Path, tops: Held, has_others: bool) -> Iterator[Scan]:
        loose = tops.pop("", [])
        flat, unnamed = by_name_in_file([one for one in loose if not one.is_dicom], self._contrasts)
        unnamed += [one for one in loose if one.is_dicom]
        if not has_others and self._is_one_subject(tops, flat, unnamed):
            everything = loose + [one for held in tops.values() for one in held]
            yield from self._unnamed(folder, everything)
            return
        subjects: Held = defaultdict(list, flat)
        for name, held in tops.items():
            subjects[name] += [one.down() for one in held]
        for one in unnamed:
            if one.above:  # the folder was a subject's after all, with initials such as MR
                subjects[one.above[0]].append(replace(one, above=one.above[1:]))
            elif not one.is_dicom:
                yield self._stray(one)
        yield from self._unnamed(folder, [one for one in unnamed if one.is_dicom and not one.above])
        subjects = _with_visits_joined(subjects)
        if 1 < len(tops) <= MOST_VISITS and all(map(names.date_in, tops)):
            log.warning(
                "Each dated folder in %s counts as a patient. If they are visits, give the folder above.", folder
            )
        for name, held in subjects.items():
            yield from self._subject(name, held, folder, subjects)

    def _is_one_subject(self, tops: Held, flat: Held, unnamed: list[Found]) -> bool:
        """Whether scans without a subject's name lie here, and all else looks like the same person's."""

        def used(subject: str, held: Iterable[Found]) -> set[str]:
            return {one.own_contrast(subject, self._contrasts) for one in held} & set(self._contrasts.used)

        named = {person_parts(name, self._contrasts): used(name, held) for name, held in flat.items()}
        folders = [name for name, held in tops.items() if self._held_contrasts(name, held, by_folder=True)]
        return (
            bool(used("", unnamed))
            and not are_several(named)
            and all(len(contrasts) < 2 for contrasts in named.values())
            and len(folders) + len({one.above[:1] for one in unnamed}) <= MOST_VISITS
            and all(map(names.may_be_visit, folders))
            and not (folders and used("", unnamed) < set(self._contrasts.wanted))
        )

    def _unnamed(self, folder: Path, held: list[Found]) -> Iterator[Scan]:
        """Scans with nothing but the folder to name them. Anonymous studies may be one person's if none repeats."""
        name = folder.resolve().name
        studies: Held = defaultdict(list)
        for one in held:
            studies[one.scan.visit if one.is_dicom and not one.scan.person else ""].append(one)
        contrasts = Counter(
            contrast
            for study, some in studies.items()
            for contrast in {one.own_contrast("", self._contrasts) for one in some if study and not one.scan.skip}
        )
        if all(contrasts[contrast] < 2 for contrast in self._contrasts.wanted):
            yield from self._placed(name, held, name)
            return
        log.warning("%s holds several studies that name no patient, so each counts as a patient of its own.", folder)
        for study, some in studies.items():
            yield from self._placed(name, some, f"{study}/{name}")

    def _subject(self, name: str, held: list[Found], folder: Path, subjects: Held) -> Iterator[Scan]:
        """The scans under one of the names in `folder`, unless they seem to be several people's."""
        inside = subjects_inside(name, held, self._contrasts)
        if not inside:
            self._say_if_studies_are_visits(name, held, folder)
            yield from self._placed(name, [self._checked(one, name, subjects) for one in held], name)
            return
        usable = (one for one in held if one.own_contrast(name, self._contrasts) in self._contrasts.used)
        if not all(one.scan.person.id or one.scan.skip for one in usable):
            raise MRSynthError(
                f"{folder / name} holds {inside[0]} and {inside[1]}, which may be two patients or two visits. If they "
                f"are patients, give {folder / name} as a dataset of its own. If they are visits, name them by date "
                "or as visit-1 and visit-2, or list the scans in a manifest."
            )
        for one, scan in zip(held, self._placed(name, held, name), strict=True):  # the headers will tell
            branch = branch_of(one, name, self._contrasts)
            yield replace(scan, site=self._site / name, folder=f"{name}/{branch}" if branch else name)

    def _say_if_studies_are_visits(self, name: str, held: list[Found], folder: Path) -> None:
        """Once for a dataset. north/study_01 may be a site's patient, although anna/study_01 is a visit."""
        studies = sorted({one.folders[0] for one in held if one.folders and not one.scan.person.id})
        studies = [study for study in studies if re.fullmatch(r"(study|exam|scan)[-_ ]?\d\d+", study, re.IGNORECASE)]
        if studies[1:] and not (self._has_said_visits or names.is_numbered(name)):
            self._has_said_visits = True
            log.warning(
                "%s and %s in %s count as visits of one patient. If they are two patients, give that folder as a "
                "dataset of its own.",
                *studies[:2],
                folder / name,
            )

    def _checked(self, one: Found, subject: str, subjects: Held) -> Found:
        """Leave out a file such as p01/p02_t2.nii.gz, whose folder and name disagree."""
        owner = "" if one.is_dicom else names.split_name(one.scan.name, self._contrasts).before
        is_alike = names.is_numbered(owner) and re.sub(r"\d", "0", owner) == re.sub(r"\d", "0", subject)
        if owner.isdigit() or owner == subject or not (is_alike or owner in subjects):
            return one
        log.warning(
            "%s lies with the scans of %s but is named after %s, and is left out.", one.scan.path, subject, owner
        )
        return replace(one, scan=replace(one.scan, skip=f"its name says that it belongs to {owner}"))

    def _stray(self, one: Found) -> Scan:
        if self._contrasts.of(one.scan.name) in self._contrasts.used and not one.scan.skip:
            log.warning("%s lies beside the subjects and names none, so it is left out.", one.scan.path)
        return replace(
            one.scan, subject=one.scan.name, site=self._site, folder="/", skip=one.scan.skip or "no subject in its name"
        )

    def _placed(self, subject: str, held: list[Found], folder: str) -> Iterator[Scan]:
        has_one_id = len({one.scan.person.id for one in held} - {""}) < 2
        for one in held:
            scan = self._series(one, subject, has_one_id) if one.is_dicom else self._file(one, subject)
            yield replace(scan, site=self._site, folder=folder)

    def _file(self, one: Found, subject: str) -> Scan:
        """Below a subject's folder, a folder is a contrast if its name says so, and otherwise a visit."""
        of = self._contrasts.of
        below = [folder for folder in one.folders if not of(folder) and folder.lower() not in ("mr", "mri")]
        visit = "/".join([*filter(_names_visit, one.above), *below])
        words = [*filter(of, one.above + one.folders), names.without_prefix(one.scan.name, subject)]
        if of(words[-1]) == MASK:
            words = words[-1:]
        name = " ".join(filter(None, words))
        date = names.date_in(f"{visit} {name}")
        return replace(one.scan, subject=subject, name=name, date=date, visit=visit, merit=(-len(name),))

    def _series(self, one: Found, subject: str, has_one_id: bool) -> Scan:
        """A series is named by its patient ID, unless the user has sorted it into a folder named after a contrast."""
        from mrsynth.datasets.dicom import as_contrast

        between, scan = one.above + one.folders, one.scan
        place = next((place for place, part in enumerate(between) if part.lower() in self._contrasts.names), None)
        if place is None:
            return replace(scan, subject=scan.subject or subject)
        visit = "/".join([*filter(_names_visit, one.above), *between[len(one.above) : place]])
        scan = as_contrast(scan, between[place].lower(), self._contrasts)
        return replace(scan, subject=subject if has_one_id else scan.subject or subject, visit=visit)


def _by_first_folder(found: list[Found]) -> Held:
    """In sorted order. Scans that are in no folder come first, under ""."""
    tops: Held = defaultdict(list)
    for one in found:
        tops[one.folders[0] if one.folders else ""].append(one)
    return {name: tops[name] for name in sorted(tops, key=Path)}


def _names_visit(name: str) -> bool:
    return names.is_visit(name) or bool(names.date_in(name))


def _relabelled(one: Found, label: str) -> Found:
    inside = one.down(remember=True)
    return replace(inside, folders=(label, *inside.folders)) if label else inside


def _with_visits_joined(subjects: Held) -> Held:
    """anna_baseline and anna_followup are two visits of anna, and so are anna_2020-01-01 and anna_2021-01-01."""
    parts = {name: names.split_visit(name) for name in subjects}
    dated = {name: names.split_date(name) for name in subjects}
    dates = Counter(subject for subject, date in dated.values() if date)
    if len({subject for subject, _ in dated.values()}) > 1:  # a word that starts every name may be the study's
        parts |= {name: split for name, split in dated.items() if split[1] and dates[split[0]] <= MOST_VISITS}
        if first := next((name for name, count in dates.items() if 1 < count <= MOST_VISITS), ""):
            log.warning("Dated names that start with %s count as visits of one patient. If not, rename them.", first)
    elif 1 < dates.total() <= MOST_VISITS:
        log.warning("%s and %s count as two patients. If they are visits, put them in one folder.", *list(dated)[:2])
    counts = Counter(subject for subject, _ in parts.values())
    joined: Held = defaultdict(list)
    for name, held in subjects.items():
        subject, visit = parts[name]
        if visit and counts[subject] > 1:
            joined[subject] += [replace(one, above=(*one.above, visit)) for one in held]
        else:
            joined[name] += held
    return joined
