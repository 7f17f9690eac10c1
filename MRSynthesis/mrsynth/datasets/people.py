"""Which scans are one person's. The dataset, the folder and the header decide together.

Headers that disagree part a folder's scans. Headers that agree join folders, but only as far as they can be believed:
an anonymiser may give everyone one ID, and two sites may each have a patient 01.
"""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

from mrsynth.core.errors import MRSynthError
from mrsynth.core.identity import Person, combined, why_two_people
from mrsynth.datasets.contrasts import Contrasts
from mrsynth.datasets.names import PERHAPS_VISIT, is_container
from mrsynth.datasets.scans import JOINED, KEPT_APART, Scan, warn


@dataclass
class Subject:
    """One person."""

    name: str  # no other person has it, in any case or Unicode form
    pools: list[list[Scan]]  # no case spans two of these


@dataclass(eq=False)
class _Share:
    """One person's scans in one folder, or under one subject of a manifest."""

    dataset: int
    person: Person
    name: str
    scans: list[Scan] = field(default_factory=list)
    is_whole: bool = False  # it has every wanted contrast
    identity: Hashable = None  # equal for shares that the headers join
    has_bare_id: bool = False  # they join it by an ID that nothing else supports

    @property
    def first(self) -> Scan:
        return next((scan for scan in self.scans if not scan.skip), self.scans[0])

    @property
    def place(self) -> str:
        return self.first.folder or self.name


def find_subjects(datasets: Sequence[Sequence[Scan]], contrasts: Contrasts) -> list[Subject]:
    """The people of `datasets`, whose scans have their contrasts, in the order in which they first appear."""
    shares = []
    for number, scans in enumerate(datasets):
        folders: dict[Hashable, list[Scan]] = defaultdict(list)
        for scan in scans:
            folders[scan.site, scan.folder or _folded(scan.subject), bool(scan.folder)].append(scan)
        own = [share for held in folders.values() for share in _shares(number, held, contrasts)]
        _identify(own)
        shares += own
    people = _joined(shares, contrasts)
    if any(share.is_whole for share in shares):  # so the folders are subjects or studies, and not series
        for some in people:
            _refuse_unfounded_join(some, contrasts)
    _warn_of_doubtful_joins(people)
    return [Subject(name, _pools(some)) for name, some in zip(_names(people), people, strict=True)]


def _shares(dataset: int, scans: list[Scan], contrasts: Contrasts) -> list[_Share]:
    """Part one folder's scans by their headers."""
    heeded = [scan for scan in scans if scan.person and not (scan.skip or scan.confirmed)]
    person_of = _completed({scan.person for scan in heeded})
    people = set(person_of.values())
    only = next(iter(people)) if len(people) == 1 else Person()
    shares: dict[Person, _Share] = {}
    for scan in scans:
        person = only if scan.confirmed else person_of.get(scan.person, only)
        shares.setdefault(person, _Share(dataset, person, "")).scans.append(scan)
    for share in shares.values():
        share.name = share.first.subject
        share.is_whole = {scan.contrast for scan in share.scans if not scan.skip} >= set(contrasts.wanted)
    if len(people) > 1:
        _warn_of_disagreement([share.first for share in shares.values() if share.person])
    return list(shares.values())


def _warn_of_disagreement(scans: list[Scan]) -> None:
    one, other = scans[0], next((scan for scan in scans if why_two_people(scans[0].person, scan.person)), scans[1])
    if one.path == other.path or len(scans) > 2:  # an export of many patients is nothing to warn of
        return
    remedy = "If they are one patient's, list them in a manifest with yes in the column 'confirmed'."
    reason = why_two_people(one.person, other.person)
    warn(KEPT_APART, f"{one.path} and {other.path} are kept apart, because {reason}. {remedy}")


def _completed(people: Collection[Person]) -> dict[Person, Person]:
    """Fill each header's empty fields from the others, or else from those with its ID, as long as none disagree."""
    if whole := combined(people):
        return dict.fromkeys(people, whole)
    by_id = defaultdict(list)
    for person in people:
        by_id[person.id].append(person)
    by_person = {patient_id: combined(some) for patient_id, some in by_id.items() if patient_id}
    return {person: by_person.get(person.id) or person for person in people}


def _identify(shares: list[_Share]) -> None:
    """Say which of one dataset's shares their headers join, within it or with those of any dataset."""
    by_id = defaultdict(list)
    for share in shares:
        if share.person.is_certain:
            share.identity = share.person.main
        if share.person.id and share.first.folder:
            by_id[share.person.id].append(share)
    for some in by_id.values():
        person = combined(share.person for share in some)
        is_stock = len(by_id) == 1 and len(some) > 1 and any(share.is_whole for share in some)
        if person is None:  # people who differ have this ID, so only the rest of the header counts
            for share in some:
                share.name = Path(share.first.folder).name
                if share.identity is None and share.person != Person(share.person.id):
                    share.identity = (share.dataset, share.person)
        elif is_stock and not all(share.person.is_certain for share in some):
            warn(KEPT_APART, f"{_two(some)} have the patient ID of all the dataset's scans, but count as two patients.")
            for share in some:
                share.name, share.identity = Path(share.first.folder).name, None
        else:
            for share in some:
                share.has_bare_id = not _is_likely(person)
                share.identity = (share.dataset, person) if share.has_bare_id else person.main


def _is_likely(person: Person) -> bool:
    """Whether more than a site's own numbering, such as ID 01 with the name Subject 01, speaks for one person."""
    return person.is_certain or bool(person.id and (person.issuer or person.main.name.isalpha()))


def _joined(shares: list[_Share], contrasts: Contrasts) -> list[list[_Share]]:
    """Shares with one identity are one person, and so are shares of the very same files."""
    people: dict[Hashable, list[_Share]] = defaultdict(list)
    owners: dict[frozenset[tuple[str, str]], Hashable] = {}
    for share in shares:
        key = share if share.identity is None else share.identity
        if files := files_behind(scan for scan in share.scans if scan.contrast in contrasts.used and not scan.skip):
            key = owners.setdefault(files, key)
        people[key].append(share)
    return list(people.values())


def files_behind(scans: Iterable[Scan]) -> frozenset[tuple[str, str]]:
    """Equal for the same scans, by whichever links or paths they were reached."""
    return frozenset((os.path.realpath(str(scan.files[0] if scan.files else scan.path)), scan.series) for scan in scans)


def _refuse_unfounded_join(shares: list[_Share], contrasts: Contrasts) -> None:
    """A bare ID cannot outweigh two sites, or two folders that are named like two people."""
    bare = [
        share for share in shares if share.has_bare_id and share.identity == shares[0].identity and not share.first.skip
    ]
    sites = {share.first.site: share for share in bare if share.is_whole}
    people = {share.place: share for share in bare if _is_named_like_a_person(share, contrasts)}
    for rivals, remedy in ((sites, "give the sites as separate datasets"), (people, "list them in a manifest")):
        if len(rivals) > 1:
            raise MRSynthError(
                f"{_two(rivals.values())} have the same patient ID, and nothing else says whether they are one person. "
                f"If they are two, {remedy}. If they are one, put them into one subject's folder."
            )


def _is_named_like_a_person(share: _Share, contrasts: Contrasts) -> bool:
    """As "anna" and "p017" are. An export names its studies by date, by the ID or by a long number."""
    name = share.place
    is_study = (
        PERHAPS_VISIT.search(name) or is_container(name) or contrasts.of(name) or share.person.id in _folded(name)
    )
    return bool(re.fullmatch(r"[^\W\d]+[- ]?[^\W\d]*\d{0,4}", name)) and not is_study


def _warn_of_doubtful_joins(people: list[list[_Share]]) -> None:
    doubtful = []
    for shares in people:
        whole = [share for share in shares if share.is_whole and share.identity is not None]
        if len(whole) > 1 and not (_is_likely(whole[0].person) and whole[0].first.folder and len(people) > 1):
            doubtful.append(_two(whole))
    if doubtful:
        warn(JOINED, f"{doubtful[0]} count as one patient, because their headers agree.", len(doubtful))


def _pools(shares: list[_Share]) -> list[list[Scan]]:
    """No case spans two datasets. It spans two folders only if they hold series, and none a whole case."""
    has_whole = any(share.is_whole for share in shares)
    pools: dict[Hashable, list[Scan]] = defaultdict(list)
    for share in shares:
        pools[share if has_whole or not share.first.folder else share.dataset] += share.scans
    return list(pools.values())


def _names(people: list[list[_Share]]) -> list[str]:
    """Namesakes get their site, or else a number, in brackets. All others keep their names."""
    names = [shares[0].name for shares in people]
    namesakes = defaultdict(list)
    for place, shares in enumerate(people):
        if not shares[0].first.skip:
            namesakes[_folded(names[place])].append(place)
    taken, across_sites = set(map(_folded, names)), []
    for places in (places for places in namesakes.values() if len(places) > 1):
        sites, numbers = _site_names([people[place][0].first.site for place in places]), count(1)
        for place, site in zip(places, sites, strict=True):
            name = f"{names[place]} ({site or next(numbers)})"
            while _folded(name) in taken:
                name = f"{names[place]} ({next(numbers)})"
            taken.add(_folded(name))
            names[place] = name
        if any(sites):
            across_sites.append(" and ".join(names[place] for place in places[:2]))
    if across_sites:
        warn(KEPT_APART, f"{across_sites[0]} count as two patients.", len(across_sites))
    return names


def _site_names(sites: list[Path]) -> list[str]:
    """The first part in which the paths differ; empty if they are one."""
    shared = len(os.path.commonprefix([site.parts for site in sites]))  # noqa: RUF071
    return [
        site.parts[min(shared, len(site.parts) - 1)] if site != sites[0] or site != sites[-1] else "" for site in sites
    ]


def _two(shares: Iterable[_Share]) -> str:
    return " and ".join([share.place for share in shares][:2])


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()
