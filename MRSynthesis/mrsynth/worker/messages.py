"""One line of JSON a message. Needs only the standard library, since both processes import it.

To the worker:    {"task": name, "arguments": {...}, "folder": where results go}
From the worker:  {"pid": n} once; then for each task any number of {"share": 0 to 1, "step": text} and
                  {"notice": text, "level": as in `logging`}; and last one of {"result": ...},
                  {"refusal": text, "hint": a `Hint`'s fields or null},
                  {"failed_check": text, "notices": each one's fields} and {"fault": text}.
"""

import json
import os
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

VOLUME_KEY = "$volume"


@dataclass(frozen=True)
class Volume:
    """Voxels in a raw file that the reader deletes. Shapes run K, J, I."""

    path: str
    dtype: str
    shape: tuple[int, int, int]
    ijk_to_lps: list[list[float]]  # 4 x 4, of the regular grid if there is a lookup
    mark: str = ""  # a synthetic volume's provenance, as JSON
    loaded_from: str = ""  # a file whose header may hold the mark, which Slicer does not read
    # A tilted or uneven series is put on a regular grid on arrival. These give each slice's first pixel, and the steps
    # along a row and down a column, in LPS mm.
    slice_origins: list[list[float]] | None = None
    pixel_steps: list[list[float]] | None = None
    # A volume under any other non-linear transform is resampled. The lookup is a .npy file that holds the stored
    # (I, J, K) of each voxel of a regular grid, for all its slices and every `lookup_stride`-th row and column.
    lookup: str = ""
    lookup_stride: int = 1
    is_mask: bool = False  # is not interpolated

    @property
    def is_resampled(self) -> bool:
        """Whether the task gets it on another grid than that of the file."""
        return bool(self.slice_origins or self.lookup)


def encode(message: dict[str, Any], to_volume: Callable[[Any], Volume] = lambda volume: volume) -> bytes:
    def convert(value: Any) -> Any:
        if hasattr(value, "item"):  # a numpy scalar
            return value.item()
        return os.fspath(value) if isinstance(value, os.PathLike) else {VOLUME_KEY: asdict(to_volume(value))}

    return json.dumps(message, default=convert).encode() + b"\n"


def decode(line: bytes, from_volume: Callable[[Volume], Any] = lambda volume: volume) -> dict[str, Any]:
    def convert(fields: dict[str, Any]) -> Any:
        return from_volume(Volume(**fields[VOLUME_KEY])) if isinstance(fields.get(VOLUME_KEY), dict) else fields

    return json.loads(line, object_hook=convert)
