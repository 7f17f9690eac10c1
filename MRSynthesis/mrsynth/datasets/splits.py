"""Which patients train, which choose the best model, and which are kept back."""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Set

from mrsynth.core.errors import MRSynthError
from mrsynth.datasets.scans import JOINED, TEST, TRAIN, VALIDATION, GivenSplit, Split, warn

FEWEST_FOR_VALIDATION = 3  # paired patients

Contents = Mapping[str, Collection[str]]
"""The digests of each subject's scans."""


def assign_splits(
    given: Mapping[str, GivenSplit], paired: Set[str], validation: float, test: float, contents: Contents | None = None
) -> dict[str, Split]:
    """Each subject's split. The draw depends only on the names, so all recipes and seeds share it.

    Args:
        given: Every subject, with the split that the dataset names, or "".
        paired: The subjects with a paired case. Only these are drawn; the others train.
        validation, test: The shares of the paired patients to draw, unless the dataset names that split.
        contents: Subjects that share a scan are one patient, and get one split.
    """
    patient_of = same_patients({subject: (contents or {}).get(subject, ()) for subject in given})
    splits = _draw(_by_patient(given, patient_of), {patient_of[subject] for subject in paired}, validation, test)
    return {subject: splits[patient_of[subject]] for subject in given}


def assign_folds(
    given: Mapping[str, GivenSplit], paired: Set[str], validation: float, folds: int, contents: Contents | None = None
) -> list[dict[str, Split]]:
    """Each subject's split in each of `folds` folds. See `assign_splits` for the other arguments.

    Each paired patient is in the test split of exactly one fold, and the folds' sizes differ by at most one. Patients
    whom the dataset itself puts in the validation or the test split stay there in every fold.
    """
    patient_of = same_patients({subject: (contents or {}).get(subject, ()) for subject in given})
    named: dict[str, GivenSplit] = {
        patient: "" if split == TRAIN else split for patient, split in _by_patient(given, patient_of).items()
    }
    free = _shuffled({patient_of[subject] for subject in paired if not named[patient_of[subject]]})
    if not 2 <= folds <= len(free):
        raise MRSynthError(
            f"Cross-validation needs 2 or more folds, and a paired patient for each. "
            f"There are {folds} folds and {len(free)} such patients."
        )
    result = []
    for fold in range(folds):
        left_out: dict[str, GivenSplit] = dict.fromkeys(free[fold::folds], TEST)
        splits = _draw(named | left_out, set(free) - set(left_out), validation, 0)
        result.append({subject: splits[patient_of[subject]] for subject in given})
    return result


def same_patients(contents: Contents) -> dict[str, str]:
    """For each subject, the one name of all those that it shares a scan with, directly or not. Warns of each copy."""
    parents = {subject: subject for subject in contents}

    def root(subject: str) -> str:
        while parents[subject] != subject:
            parents[subject] = subject = parents[parents[subject]]
        return subject

    owners: dict[str, str] = {}
    for subject, digests in contents.items():
        for digest in digests:
            owner = owners.setdefault(digest, subject)
            first, second = sorted((root(owner), root(subject)))
            if first != second:
                warn(JOINED, f"{owner} and {subject} hold the same scan, so they count as one patient.")
                parents[second] = first
    return {subject: root(subject) for subject in contents}


def _by_patient(given: Mapping[str, GivenSplit], patient_of: Mapping[str, str]) -> dict[str, GivenSplit]:
    deciding: dict[str, str] = {}
    for subject in filter(given.get, given):
        other = deciding.setdefault(patient_of[subject], subject)
        if given[other] != given[subject]:
            raise MRSynthError(
                f"{other} in the {given[other]} split and {subject} in the {given[subject]} split hold the same scan. "
                "Remove one, or put both in one split."
            )
    return {patient: given[deciding.get(patient, patient)] for patient in patient_of.values()}


def _draw(given: Mapping[str, GivenSplit], paired: Set[str], validation: float, test: float) -> dict[str, Split]:
    free = _shuffled(name for name in paired if not given[name])
    counts: dict[Split, int] = {
        VALIDATION: max(int(validation * len(paired)), validation > 0 and len(paired) >= FEWEST_FOR_VALIDATION),
        TEST: int(test * len(paired)),
    }
    splits = dict(given)
    for split, count in counts.items():
        if split not in given.values():
            splits |= dict.fromkeys(free[:count], split)
            free = free[count:]
    return {name: split or TRAIN for name, split in splits.items()}


def _shuffled(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: hashlib.sha256(name.encode()).digest())
