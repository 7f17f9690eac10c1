"""The numbers in a model file: its weights and its graph, checked against its identity. Needs no torch."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import safetensors.numpy

from mrsynth.core.errors import MRSynthError
from mrsynth.models.description import ModelInfo
from mrsynth.models.header import GRAPH, read_fields

HASHED_FIELDS = ("architecture", "preprocessing", "sources", "targets")  # those that a file has, in this order


def read_tensors(model: ModelInfo, reverse: bool = False) -> tuple[dict[str, np.ndarray], bytes | None]:
    """The float32 weights of the generator of `model`, or of its `reverse` one; and the graph that both share."""
    if reverse and not model.description.has_reverse:
        raise MRSynthError(f"The model {model.name} has no reverse generator. The mrgan recipe trains one.")
    prefix = "reverse." if reverse else "forward."
    with reporting_damage(model):
        tensors = safetensors.numpy.load(model.path.read_bytes())
        if identity_of(read_fields(model.path), tensors) != model.identity:
            raise ValueError("its weights do not match its checksum")
    weights = {
        name.removeprefix(prefix): values.astype(np.float32, copy=False) if values.dtype.kind == "f" else values
        for name, values in tensors.items()
        if name.startswith(prefix)
    }
    return weights, tensors[GRAPH].tobytes() if GRAPH in tensors else None


@contextmanager
def reporting_damage(model: ModelInfo) -> Iterator[None]:
    try:
        yield
    except (safetensors.SafetensorError, ValueError, TypeError, RuntimeError, LookupError) as error:
        cause = str(error).partition("\n")[0].rstrip(".:")
        raise MRSynthError(f"{model.path} is damaged: {cause}. Copy it again.") from error


def identity_of(fields: Mapping[str, Any], tensors: Mapping[str, np.ndarray]) -> str:
    """Hashes the stored JSON and not our classes, so that a field added later changes no file's identity."""
    settings = [fields[name] for name in HASHED_FIELDS if name in fields]
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].reshape(-1).data)
    return digest.hexdigest()[:16]
