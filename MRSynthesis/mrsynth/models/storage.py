"""Save and load a model's weights. A model file holds only numbers and text: loading runs no code from it."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from mrsynth.core.errors import MRSynthError
from mrsynth.models.description import Description, ModelInfo, read_info
from mrsynth.models.header import FORMAT_VERSION, METADATA_KEY, read_fields
from mrsynth.networks import build_network
from mrsynth.outputs.atomic import atomic_path

Weights = Mapping[str, Tensor]
HASHED_FIELDS = ("architecture", "preprocessing", "sources", "targets")  # those that a file has, in this order


def build_generator(description: Description) -> nn.Module:
    """The untrained network of `description`. Raises ValueError or TypeError if it cannot be built."""
    architecture = description.architecture
    channels = description.input_channels, description.output_channels
    generator = build_network(architecture.name, *channels, architecture.options)
    if description.preprocessing.size % generator.multiple:  # type: ignore[operator]
        raise ValueError(f"this network needs slices.size to be a multiple of {generator.multiple}")
    return generator


def save_model(
    path: Path, description: Description, forward: Weights, reverse: Weights | None = None, *, float16: bool = False
) -> ModelInfo:
    """Write a model file.

    Args:
        path: The file, which is replaced if it exists.
        description: Everything but the weights.
        forward: The generator's state dictionary.
        reverse: That of the reverse generator, if `description.has_reverse`.
        float16: Store the weights at half the size. They are still loaded as float32.
    """
    tensors = {
        f"{direction}.{name}": tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for direction, weights in (("forward", forward), ("reverse", reverse or {}))
        for name, tensor in weights.items()
    }
    if float16:
        tensors = {name: tensor.half() if tensor.is_floating_point() else tensor for name, tensor in tensors.items()}
    fields = {"format": FORMAT_VERSION, **asdict(description)}
    _write(path, tensors, fields | {"identity": _identity(fields, tensors)})
    return read_info(path)


def _write(path: Path, tensors: dict[str, Tensor], fields: dict[str, Any]) -> None:
    with atomic_path(path) as draft:
        draft.write_bytes(safetensors.torch.save(tensors, {METADATA_KEY: json.dumps(fields)}))


def load_generator(model: ModelInfo, reverse: bool = False) -> nn.Module:
    """The network of `model`, or its `reverse` one: in float32 on the CPU, in evaluation mode."""
    if reverse and not model.description.has_reverse:
        raise MRSynthError(f"The model {model.name} has no reverse generator. The mrgan recipe trains one.")
    prefix = "reverse." if reverse else "forward."
    try:
        tensors = safetensors.torch.load(model.path.read_bytes())
        if _identity(read_fields(model.path), tensors) != model.identity:
            raise ValueError("its weights do not match its checksum")
        # On the meta device nothing is allocated, whatever size the header asks for.
        with torch.device("meta"), _Uninitialised():
            network = build_generator(model.description)
        weights = {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
        network.load_state_dict(weights, assign=True)
    except (safetensors.SafetensorError, ValueError, TypeError, RuntimeError, IndexError) as error:
        cause = str(error).splitlines()[0].rstrip(".:")
        raise MRSynthError(f"{model.path} is damaged: {cause}. Copy it again.") from error
    return network.float().eval()


class _Uninitialised(TorchFunctionMode):
    """Skips filling tensors in place. On the meta device that does nothing but import the compiler, for a second."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__.endswith("_") and not func.__name__.startswith("_"):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **(kwargs or {}))


def _identity(fields: Mapping[str, Any], tensors: Weights) -> str:
    """Hashes the stored JSON and not our classes, so that a field added later changes no file's identity."""
    settings = [fields[name] for name in HASHED_FIELDS if name in fields]
    digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()[:16]
