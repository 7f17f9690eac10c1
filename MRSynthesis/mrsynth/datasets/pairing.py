"""The pairing table: which scans belong together, and why the others are left out."""

import datetime
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Final, Literal

from mrsynth.core.contrasts import Contrast
from mrsynth.core.errors import MRSynthError
from mrsynth.datasets.contrasts import LABELS, Contrasts
from mrsynth.datasets.people import Subject, files_behind, find_subjects
from mrsynth.datasets.scans import Case, GivenSplit, Scan, Split
from mrsynth.datasets.visits import Group, best_of_each_visit, group_by_visit
from mrsynth.reporting.tables import aligned
from mrsynth.volumes.contrast_names import MASK

MAX_DAYS = 30

Status = Literal["paired", "unpaired", "unused", "skipped"]
PAIRED: Final = "paired"
UNPAIRED: Final = "unpaired"
UNUSED: Final = "unused"  # a sound scan or mask that was not asked for; a run with other contrasts may take it
SKIPPED: Final = "skipped"  # left out, also when the table is given as a dataset


@dataclass(frozen=True)
class Entry:
    """A line of the pairing table."""

    scan: Scan
    status: Status
    reason: str = ""


@dataclass(frozen=True)
class Pairing:
    """Every scan that was found, with what becomes of it."""

    sources: tuple[Contrast, ...]
    targets: tuple[Contrast, ...]
    entries: tuple[Entry, ...]

    @property
    def wanted(self) -> tuple[Contrast, ...]:
        """What a paired case has."""
        return self.sources + self.targets

    @property
    def cases(self) -> list[Case]:
        """The paired and unpaired cases. Each also holds its visit's unused scans and its masks."""
        cases: dict[str, Case] = {}
        for scan in (entry.scan for entry in self.entries if entry.status in (PAIRED, UNPAIRED)):
            case = cases.setdefault(scan.case, Case(scan.subject, scan.case, {}, scan.split))
            case.scans[scan.contrast] = scan
        for scan in (entry.scan for entry in self.entries if entry.status == UNUSED and entry.scan.case in cases):
            if scan.contrast == MASK:
                cases[scan.case].masks[scan.name] = scan
            else:
                cases[scan.case].scans[scan.contrast] = scan
        return list(cases.values())

    def amended(self, splits: Mapping[str, Split], outcomes: Mapping[str, tuple[Status, str]]) -> "Pairing":
        """With the subjects' `splits`, and with `outcomes`, a new status and reason by the name of a case."""
        entries = []
        for entry in self.entries:
            if entry.status != SKIPPED:
                entry = replace(entry, scan=replace(entry.scan, split=splits.get(entry.scan.subject, entry.scan.split)))
            if entry.status in (PAIRED, UNPAIRED) and entry.scan.case in outcomes:
                entry = Entry(entry.scan, *outcomes[entry.scan.case])
            entries.append(entry)
        return replace(self, entries=tuple(entries))

    def summary(self) -> str:
        """Counts the paired cases, and the scans of each other status."""
        counts = Counter(entry.status for entry in self.entries)
        paired = len({entry.scan.case for entry in self.entries if entry.status == PAIRED})
        unused = f"{counts[UNUSED]} unused, " if counts[UNUSED] else ""
        direction = f"{'+'.join(self.sources)} and {'+'.join(self.targets)}"
        return f"{direction}: {paired} paired, {counts[UNPAIRED]} unpaired, {unused}{counts[SKIPPED]} skipped."

    def rows(self) -> list[tuple[str, ...]]:
        """The header, then a row for each scan."""
        rows: list[tuple[str, ...]] = [("case", "contrast", "scan", "date", "status", "reason")]
        for entry in self.entries:
            scan = entry.scan
            cells = (scan.case or scan.subject, scan.contrast, scan.name, str(scan.date or ""))
            rows.append((*cells, entry.status, entry.reason))
        return rows

    def table(self) -> str:
        """The rows in aligned columns, and the summary."""
        rows = [["".join(filter(str.isprintable, cell)) for cell in row] for row in self.rows()]
        return "\n".join([*aligned(rows), self.summary()])


def pair(datasets: Iterable[Iterable[Scan]], contrasts: Contrasts, max_days: int = MAX_DAYS) -> Pairing:
    """Sort the scans of `datasets` by person, and each person's into cases of scans at most `max_days` apart."""
    if max_days < 0:
        raise MRSynthError("The limit on days between paired scans must not be negative.")
    subjects = find_subjects([[_named(scan, contrasts) for scan in scans] for scans in datasets], contrasts)
    table = _Table(contrasts, max_days, {subject.name for subject in subjects})
    entries = [entry for subject in subjects for entry in table.entries_of(subject)]
    return Pairing(contrasts.sources, contrasts.targets, tuple(entries))


def _named(scan: Scan, contrasts: Contrasts) -> Scan:
    contrast = scan.contrast or contrasts.of(scan.name, scan.modality)
    is_label_map = contrast == MASK and scan.name.lower() == LABELS and LABELS in contrasts.used
    return replace(scan, contrast=LABELS if is_label_map else contrast)


class _Table:
    """Makes the entries. It gives each case a name of its own."""

    def __init__(self, contrasts: Contrasts, max_days: int, subjects: set[str]) -> None:
        self._contrasts, self._max_days, self._subjects = contrasts, max_days, subjects

    def entries_of(self, subject: Subject) -> Iterator[Entry]:
        scans = [scan for pool in subject.pools for scan in pool]
        split, names, dates = _split_of(subject.name, scans), self._case_names(subject.name), _dates(scans)

        def entry(scan: Scan, case: str, status: Status, reason: str) -> Entry:
            placed = replace(scan, subject=subject.name, listed_as=scan.subject, case=case, split=split)
            return Entry(placed, status, reason)

        seen = set()
        for pool in subject.pools:
            usable, left_out = best_of_each_visit(pool)
            groups, spare = group_by_visit(usable, self._contrasts, self._max_days)
            places = {id(scan): place for place, scan in enumerate(pool)}
            for group in sorted(groups, key=lambda group: min(places[id(scan)] for scan in group.scans.values())):
                files = files_behind(scan for scan in group.scans.values() if scan.contrast in self._contrasts.used)
                if files in seen:
                    left_out += [(scan, "listed twice") for scan in (*group.scans.values(), *group.masks)]
                    continue
                seen.add(files)
                name, verdict = next(names), self._verdict(group, dates)
                for scan in (*group.scans.values(), *group.masks):
                    is_used = scan.contrast in self._contrasts.used
                    yield entry(scan, name, *(verdict if is_used else self._unused(scan)))
            yield from (entry(scan, "", *self._unused(scan)) for scan in spare)
            yield from (entry(scan, "", SKIPPED, reason) for scan, reason in left_out)

    def _case_names(self, subject: str) -> Iterator[str]:
        yield subject
        yield from (name for number in count(2) if (name := f"{subject} #{number}") not in self._subjects)

    def _unused(self, scan: Scan) -> tuple[Status, str]:
        return UNUSED, "a mask" if scan.contrast == MASK else f"neither {' nor '.join(self._contrasts.wanted)}"

    def _verdict(self, group: Group, dates: Mapping[str, list[datetime.date]]) -> tuple[Status, str]:
        wanted = self._contrasts.wanted
        days = [scan.date for contrast, scan in group.scans.items() if contrast in wanted and scan.date]
        missing = [contrast for contrast in wanted if contrast not in group.scans]
        if not missing:
            gap = (max(days) - min(days)).days if days else 0
            return PAIRED, f"{gap} days apart" if gap else ""
        if list(group.scans) == [LABELS]:
            return UNPAIRED, "a label map"
        if absent := [contrast for contrast in missing if contrast not in dates]:
            return UNPAIRED, f"no {' or '.join(absent)}"
        if not (days and (others := dates[missing[0]])):
            return UNPAIRED, f"no {missing[0]} in the same visit"
        place = bisect(others, days[0])
        gap = min(max(abs((other - day).days) for day in days) for other in others[max(place - 1, 0) : place + 1])
        if gap <= self._max_days:
            return UNPAIRED, f"the nearest {missing[0]} belongs to another case"
        return UNPAIRED, f"the nearest {missing[0]} is {gap} days away; the limit is {self._max_days}"


def _dates(scans: list[Scan]) -> dict[str, list[datetime.date]]:
    """The known dates, in order, of each contrast that has a usable scan."""
    dates: dict[str, list[datetime.date]] = defaultdict(list)
    for scan in scans:
        if not scan.skip:
            dates[scan.contrast] += [scan.date] if scan.date else []
    return {contrast: sorted(some) for contrast, some in dates.items()}


def _split_of(subject: str, scans: list[Scan]) -> GivenSplit:
    places: dict[GivenSplit, Path] = {scan.split: scan.path for scan in scans if scan.split and not scan.skip}
    if len(places) > 1:
        one, other, *_ = places
        raise MRSynthError(
            f"{subject} is in both the {one} and the {other} split ({places[one]} and {places[other]}). "
            "All of a patient's scans must be in one, and two patients need two names."
        )
    return next(iter(places), "")
