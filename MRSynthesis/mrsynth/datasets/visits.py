"""Which of one person's scans belong together, by their case labels, dates and visits."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from mrsynth.datasets.contrasts import Contrasts
from mrsynth.datasets.scans import Scan
from mrsynth.volumes.contrast_names import BODY, DERIVED, MASK

NOT_IMAGES = {DERIVED: "a derived image or localizer", BODY: "not of the head", "": "no pattern matches its name"}


@dataclass
class Group:
    """The scans of one case."""

    scans: dict[str, Scan]  # by contrast
    masks: list[Scan] = field(default_factory=list)


def best_of_each_visit(scans: Iterable[Scan]) -> tuple[list[Scan], list[tuple[Scan, str]]]:
    """The usable scans, at most one of each contrast from a visit; and the others, each with the reason."""
    best: dict[Hashable, Scan] = {}
    left_out = []
    for scan in sorted(scans, key=lambda scan: scan.rank, reverse=True):
        kind = (MASK, scan.name) if scan.contrast == MASK else scan.contrast
        occasion = (kind, scan.case or (scan.date, "" if scan.date else scan.visit))
        if reason := scan.skip or NOT_IMAGES.get(scan.contrast):
            left_out.append((scan, reason))
        elif best.setdefault(occasion, scan) is not scan:
            left_out.append((scan, f"'{best[occasion].name}' of the same visit was taken"))
    return list(best.values()), left_out


def group_by_visit(scans: Sequence[Scan], contrasts: Contrasts, max_days: int) -> tuple[list[Group], list[Scan]]:
    """The cases among what `best_of_each_visit` kept, and the masks and scans of other contrasts that fit none."""
    by_contrast: dict[str, list[Scan]] = {contrast: [] for contrast in contrasts.used}
    for scan in scans:
        by_contrast.setdefault(scan.contrast, []).append(scan)
    masks = by_contrast.pop(MASK, []) if MASK not in contrasts.used else []
    cases, spare = _Cases(max_days), []
    for contrast, some in by_contrast.items():
        for scan in cases.join(some, near_all=contrast in contrasts.wanted):
            if contrast in contrasts.used:
                cases.start(scan)
            else:
                spare.append(scan)
    spare += [mask for mask in masks if not cases.add_mask(mask)]
    return cases.groups, spare


def days_between(one: Scan, other: Scan) -> float:
    """0 for scans that are known to belong together without dates, and infinite for those that are not."""
    if one.case or other.case:
        return 0 if one.case == other.case else math.inf
    if one.date and other.date:
        return abs((one.date - other.date).days)
    return 0 if one.visit == other.visit else math.inf


class _Cases:
    """Groups with an index by occasion, so that a scan is compared only with those near it."""

    def __init__(self, max_days: int) -> None:
        self.groups: list[Group] = []
        self._max_days = max_days
        self._index: dict[Hashable, set[int]] = defaultdict(set)

    def start(self, scan: Scan) -> None:
        self.groups.append(Group({}))
        self._add(len(self.groups) - 1, scan)

    def join(self, scans: list[Scan], near_all: bool) -> list[Scan]:
        """Add scans of one contrast to the fullest and nearest groups, and return those that fit none.

        A scan has to be near all of a group's members if `near_all`, and otherwise near one.
        """
        offers = []
        for place, scan in enumerate(scans):
            for number in self._near(scan):
                gaps = self._gaps(scan, number)
                if (gap := max(gaps) if near_all else min(gaps)) <= self._max_days:
                    offers.append((-len(gaps) * near_all, gap, number, place))
        left = dict(enumerate(scans))
        for *_, number, place in sorted(offers):
            if place in left and scans[place].contrast not in self.groups[number].scans:
                self._add(number, left.pop(place))
        return list(left.values())

    def add_mask(self, mask: Scan) -> bool:
        """A mask goes with a scan of its own visit. One that names no visit goes with a person's only case."""
        fitting = [number for number in self._near(mask) if min(self._gaps(mask, number)) == 0]
        if not fitting and len(self.groups) == 1 and not (mask.case or mask.date or mask.visit):
            fitting = [0]
        if len(fitting) == 1:
            self.groups[fitting[0]].masks.append(mask)
        return len(fitting) == 1

    def _gaps(self, scan: Scan, number: int) -> list[float]:
        return [days_between(scan, member) for member in self.groups[number].scans.values()]

    def _add(self, number: int, scan: Scan) -> None:
        self.groups[number].scans[scan.contrast] = scan
        if scan.case:
            self._index["case", scan.case].add(number)
            return
        self._index["visit", scan.visit].add(number)
        self._index[("period", self._period(scan)) if scan.date else ("undated", scan.visit)].add(number)

    def _near(self, scan: Scan) -> set[int]:
        keys: list[Hashable] = [("case", scan.case) if scan.case else ("visit", scan.visit)]
        if scan.date and not scan.case:
            keys = [("undated", scan.visit), *(("period", self._period(scan) + step) for step in (-1, 0, 1))]
        return {number for key in keys for number in self._index.get(key, ())}

    def _period(self, scan: Scan) -> int:
        return scan.date.toordinal() // (self._max_days + 1) if scan.date else 0
