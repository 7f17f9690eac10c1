"""Why a layout that fits every path may still take two people for one, or one for two.

A doubt decides nothing: it ends in a refusal, and the user says what is so. It may therefore err on the safe side.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from itertools import combinations

from mrsynth.core.identity import combined
from mrsynth.datasets import names
from mrsynth.datasets.contrasts import Contrasts
from mrsynth.datasets.placing import Placed

FEW_VISITS = 5  # more kinds of ending than this, and than there are stems, count a group's patients: HC_01 to HC_30

_ANYONE = r"sub(j|ject)?|p(at|atient|t)?|case|id|anon\w*"
_CODE = re.compile(rf"({_ANYONE}) ?\d+")
_GROUP = re.compile(rf"{_ANYONE}|all|hc|controls?|(site|cent(re|er)|hospital|clinic|scanner|cohort|group) ?\w{{0,2}}")
_COHORT = re.compile(r"(\w+oma|tumou?r|stroke|trauma|normal|healthy|patient|subject|case|volunteer|(fe)?male)s?")
_SHORT_DATE = re.compile(r"\d{6}|\d{8}")  # in any order; or else an ID, if all names start alike


def doubts(placed: Sequence[Placed], contrasts: Contrasts) -> Iterator[str]:
    """Sentences that name the cause. Series whose headers tell who is who leave no doubt about that."""
    used = [one for one in placed if one.scan.contrast in contrasts.used and not one.scan.skip]
    yield from _subjects_that_are_none(used, contrasts)
    people = {one.scan.person for one in used}
    are_headers_apart = combined(people) is None
    used = [one for one in used if not (one.scan.person.is_certain or (one.scan.person and are_headers_apart))]
    yield from visits_in_names({one.scan.folder for one in used})
    yield from _visits_that_are_none(used)
    yield from _people_in_file_names([one for one in used if not one.found.is_dicom], contrasts)
    yield from _people_in_studies([one for one in used if one.found.is_dicom], contrasts)


def visits_in_names(subjects: Collection[str]) -> Iterator[str]:
    """Names that differ only in word order, in a word such as "baseline", or in one that is used as visits are."""
    by_stem: dict[Hashable, list[str]] = defaultdict(list)
    for name in sorted(subjects):
        rest = names.PERHAPS_VISIT.sub(" ", names.spaced(name)).casefold()
        stem = " ".join([*sorted(re.findall(r"[^\W\d_]+", rest)), *re.findall(r"\d+", rest)])
        if stem and not _GROUP.fullmatch(stem):
            by_stem[stem].append(name)
    alike = [*(some for some in by_stem.values() if len(some) > 1), *_alike_but_for_a_word(subjects)]
    for one, other, *_ in alike:
        yield f"{one} and {other} may be two visits of one patient."


def _alike_but_for_a_word(subjects: Collection[str]) -> Iterator[list[str]]:
    by_words = {tuple(re.findall(r"[^\W\d_]+\d*|\d+", name.casefold())): name for name in sorted(subjects)}
    yield from (
        [name[:-1], name] for name in by_words.values() if re.search(r"\D{3}\d$", name) and name[:-1] in subjects
    )
    for end, others in ((-1, slice(-1)), (0, slice(1, None))):
        groups: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
        for words, name in by_words.items():
            if len(words) > 1:
                groups[words[others]][words[end]] = name
        uses = Counter(word for group in groups.values() for word in group)
        are_few = len(groups) > 1 and len(uses) <= max(len(groups), FEW_VISITS)
        for stem, group in groups.items():
            text = " ".join(stem)
            is_anyone = _GROUP.fullmatch(text) or (end == 0 and text.isdigit())  # case_1 and case_2, or HC_01 and PD_01
            are_labels = are_few and any(uses[word] > 1 or len(word) == 1 for word in group)
            are_dates = len(groups) > 1 and all(map(_SHORT_DATE.fullmatch, group))
            if stem in by_words:
                yield [by_words[stem], *group.values()]
            elif len(group) > 1 and (((are_labels or are_dates) and not is_anyone) or _CODE.fullmatch(text)):
                yield list(group.values())


def _subjects_that_are_none(used: list[Placed], contrasts: Contrasts) -> Iterator[str]:
    """Folders that sort scans by contrast or by visit. One subject among others may have the initials CT."""
    held = defaultdict(set)
    for one in used:
        if one.fields["{subject}"]:
            held[one.scan.folder].add(one.scan.contrast)
    sorting = [name for name, some in held.items() if some == {contrasts.of(name)} or names.is_container(name)]
    if sorting and len(sorting) >= min(2, len(held)):
        yield f"{sorting[0]} seems to be no patient's name."
    elif held and all(names.is_visit(name) or not names.unexplained(name, contrasts) for name in held):
        yield f"{next(iter(held))} may be a visit, and not a patient."


def _visits_that_are_none(used: list[Placed]) -> Iterator[str]:
    """Dates and numbered studies below a site, or below the dataset itself, may be patients."""
    visits = defaultdict(set)
    for one in used:
        if one.scan.visit and one.scan.visit != one.found.scan.visit:
            visits[one.scan.folder].add(one.scan.visit)
        if any(map(names.VISIT.search, one.fields["{contrast}"])):
            yield f"{one.found.parts[-1]} may name a visit or a patient after its contrast."
    for one in used:
        name = one.scan.folder.casefold()
        is_group = not one.fields["{subject}"] or _GROUP.fullmatch(name) or _COHORT.fullmatch(name)
        if is_group and len(visits[one.scan.folder]) > 1:
            first, second, *_ = sorted(visits[one.scan.folder])
            yield f"{first} and {second} in {one.scan.folder} may be two patients or two visits."


def _people_in_file_names(files: list[Placed], contrasts: Contrasts) -> Iterator[str]:
    """north/01_ct and north/02_t2 are two people's. anna/2_ct and anna/3_t2 may be one person's numbered series."""
    held: dict[Hashable, dict[frozenset[str], list[Placed]]] = defaultdict(lambda: defaultdict(list))
    for one in files:
        words = names.unexplained(names.VISIT.sub("", " ".join(one.words)), contrasts)
        held[one.patient][words].append(one)
    all_have_names = all(
        words and (len(held) == 1 or not re.fullmatch(r"[1-9]\d{0,3}", "-".join(words)))
        for by_words in held.values()
        for words in by_words
    )
    for by_words in held.values():
        kinds = {words: {one.scan.contrast for one in some} for words, some in by_words.items()}
        if kinds.get(frozenset(), set()) >= set().union(*kinds.values()):
            continue  # t1 and t2 are the subject's, and t1_smooth and t2_sharp are made from them
        if not (all_have_names or any(words and len(some) > 1 for words, some in kinds.items())):
            continue  # which spares comparing every two of a subject's files
        for ours, theirs in combinations(by_words, 2):
            spans_contrasts = len(kinds[ours]) > 1 or len(kinds[theirs]) > 1
            if ours - theirs and theirs - ours and (all_have_names or spans_contrasts):
                first, second = ("/".join(by_words[words][0].found.parts) for words in (ours, theirs))
                yield f"{first} and {second} may be the scans of two patients."


def _people_in_studies(series: list[Placed], contrasts: Contrasts) -> Iterator[str]:
    """An exported patient has a folder for each study, so DICOM shows two people only by a contrast that repeats."""
    first: dict[Hashable, Placed] = {}
    for one in (one for one in series if one.scan.contrast in contrasts.wanted):
        visit = "" if one.scan.visit == one.found.scan.visit else one.scan.visit
        other = first.setdefault((one.patient, visit, one.scan.contrast), one)
        is_one_heap = one.scan.person and one.scan.path == other.scan.path
        if one.branch != other.branch or (one.found.scan.visit != other.found.scan.visit and not is_one_heap):
            yield f"{one.scan.folder} holds several studies whose headers do not say if they are one patient's."
