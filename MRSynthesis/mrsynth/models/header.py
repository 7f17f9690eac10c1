"""The header of a model file, as it is stored. Needs only the standard library."""

import json
from pathlib import Path
from typing import Any

from mrsynth.core.errors import MRSynthError

FORMAT_VERSION = 3
METADATA_KEY = "mrsynth"
GRAPH = "graph"  # the tensor that holds the bytes of the network's ONNX graph
MAX_MODEL_BYTES = 2 * 2**30
MAX_HEADER_BYTES = 8 * 2**20


def read_fields(path: Path) -> dict[str, Any]:
    """The JSON of the model file at `path`, as it was stored."""
    return _read_header(path)[0]


def has_graph(path: Path) -> bool:
    """Whether the model file at `path` runs without torch. Those of release 0.3.0 and before do not."""
    return GRAPH in _read_header(path)[1]


def _read_header(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Our fields, and the tensors' entries by name.

    A safetensors file starts with eight bytes that give the length of its header, which is JSON too.
    """
    if (size := path.stat().st_size) > MAX_MODEL_BYTES:
        raise MRSynthError(f"{path} is larger than the limit for a model, {MAX_MODEL_BYTES // 2**30} GiB.")
    try:
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(min(length, MAX_HEADER_BYTES)))
        fields = json.loads(header.pop("__metadata__")[METADATA_KEY])
        if fields["format"] > FORMAT_VERSION:
            raise MRSynthError(f"{path} has model format {fields['format']}, which is newer. Update MRSynthesis.")
        if size != 8 + length + max(tensor["data_offsets"][1] for tensor in header.values()):
            raise MRSynthError(f"{path} is damaged: its length is not what its header says. Copy it again.")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise not_a_model(path) from error
    return fields, header


def not_a_model(path: Path) -> MRSynthError:
    """The refusal of the file at `path`."""
    return MRSynthError(f"{path} is not an MRSynthesis model, or is damaged. `mrsynth train` makes one.")
