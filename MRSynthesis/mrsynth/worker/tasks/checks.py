"""The engine's checks of its inputs, as the panel offers to override them."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import combinations
from pathlib import Path

from mrsynth.core.identity import Person, why_two_people
from mrsynth.core.notices import FailedCheck, fault
from mrsynth.volumes.formats import is_volume_file


@contextmanager
def forcible(*refusals: type[Exception]) -> Iterator[None]:
    """Turn these refusals into a `FailedCheck`, without what they say of the command line."""
    try:
        yield
    except refusals as refusal:
        raise FailedCheck([fault("check", str(refusal).partition("\n")[0])]) from refusal


def check_one_patient(header_files: list[str], kept_apart: bool, force: bool) -> list[str]:
    """Stop at scans of two patients or, if forced, return that as a warning.

    Args:
        header_files: For each scan, a file that it was loaded from, or an empty text.
        kept_apart: Slicer's subject hierarchy has the scans under different patients.
        force: Go on all the same.
    """
    people = [_person(Path(name)) for name in header_files if name]
    reasons = [why_two_people(one, other) for one, other in combinations(people, 2)]
    reason = next(filter(None, reasons), "the Data module lists them apart" if kept_apart else "")
    cause = f"The scans belong to different patients: {reason}."
    if reason and not force:
        raise FailedCheck([fault("two-patients", cause)])
    return [cause] if reason else []


def _person(path: Path) -> Person:
    if is_volume_file(path) or not path.is_file():
        return Person()
    from mrsynth.volumes.dicom.series import list_series

    return next((series.person for series in list_series([path])), Person())
