"""One case's arrays in the slice cache. Needs only numpy."""

import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np

from mrsynth.core.errors import MRSynthError
from mrsynth.outputs.atomic import atomic_path
from mrsynth.training.data.cache import STACKS, Stack

CASE_FILE = "case.json"


@dataclass(frozen=True)
class CaseSlices:
    """Arrays on one slice grid, which become one stack."""

    channels: Mapping[str, np.ndarray]  # (slice, row, column); scans are in -1 to 1, and "head" in 0 to 1
    usable: Sequence[int] | None = None  # the slices to train on, in order; None for all
    neighbour_step: int = 1
    measures: dict[str, float] = field(default_factory=dict)
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class StoredCase:
    stacks: list[Stack]
    problem: str  # why some of the case's scans could not be put on one grid
    contents: list[str]  # the digests of the scans' voxels
    faults: list[str]  # the codes that would let them be paired all the same


def store_case(
    cache: Path, key: str, parts: Sequence[CaseSlices], problem: str, contents: Sequence[str], faults: Sequence[str]
) -> None:
    """Write `parts` as the case `key` of the `cache`, whole or not at all. See `StoredCase` for the rest."""
    with atomic_path(cache / STACKS / key) as draft:
        draft.mkdir()
        stacks = [asdict(_store(draft / f"{number}.npy", part)) for number, part in enumerate(parts)]
        fields = {"stacks": stacks, "problem": problem, "contents": list(contents), "faults": list(faults)}
        (draft / CASE_FILE).write_text(json.dumps(fields), "utf-8")


def read_case(cache: Path, key: str, subject: str) -> StoredCase | None:
    """The case `key` of the `cache`, as stacks of this `subject`. None if it has not been stored."""
    place = cache / STACKS / key
    if not place.exists():
        return None
    try:
        fields = json.loads((place / CASE_FILE).read_bytes())
        stacks = [Stack(**stack) for stack in fields["stacks"]]
        stacks = [replace(stack, subject=subject, file=f"{STACKS}/{key}/{stack.file}") for stack in stacks]
        return StoredCase(stacks, fields["problem"], fields["contents"], fields["faults"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise MRSynthError(f"{place} is damaged. Delete that folder and prepare again.") from error


def _store(path: Path, part: CaseSlices) -> Stack:
    usable = range(len(next(iter(part.channels.values())))) if part.usable is None else part.usable
    first, last = usable[0], usable[-1]
    planes = np.stack([array[first : last + 1] for array in part.channels.values()], axis=1, dtype=np.float16)
    # Writing to a file itself, numpy would report a full disk only as a count of bytes.
    np.save(buffer := io.BytesIO(), np.ascontiguousarray(planes))
    path.write_bytes(buffer.getbuffer())
    shifted = [index - first for index in usable]
    return Stack(
        "", path.name, list(part.channels), shifted, part.neighbour_step, part.measures, [], "", [*part.warnings]
    )
