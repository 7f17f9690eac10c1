"""Save and load a model's torch network. A model file holds only numbers and text: loading runs no code from it."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from mrsynth.core.errors import MRSynthError
from mrsynth.models.description import Description, ModelInfo, read_info
from mrsynth.models.header import FORMAT_VERSION, GRAPH, METADATA_KEY
from mrsynth.models.tensors import identity_of, read_tensors, reporting_damage
from mrsynth.networks import GENERATORS, build_network, multiple_of, network_class
from mrsynth.outputs.atomic import atomic_path

Weights = Mapping[str, Tensor]

_graphs: dict[object, bytes] = {}  # a run saves its model many times


def build_generator(description: Description) -> nn.Module:
    """The untrained network of `description`, which is imported if it is the user's own.

    Raises ValueError or TypeError if it cannot be built.
    """
    architecture = description.architecture
    channels = description.input_channels, description.output_channels
    generator = build_network(architecture.name, *channels, architecture.options)
    if description.preprocessing.size % multiple_of(generator):
        raise ValueError(f"this network needs slices.size to be a multiple of {multiple_of(generator)}")
    return generator


def graph_of(description: Description) -> bytes:
    """The ONNX graph of the network of `description`. Raises ValueError or TypeError if it has none."""
    from mrsynth.networks.export import export_graph  # running a model on a GPU needs no onnx

    channels, size = description.input_channels, description.preprocessing.size
    architecture = description.architecture  # a notebook may define a class again, so its name does not tell it
    key = (network_class(architecture.name), repr(architecture), channels, description.output_channels, size)
    if key not in _graphs:
        with torch.random.fork_rng(devices=[]):  # saving must not change the course of a run
            torch.default_generator.manual_seed(0)
            _graphs[key] = export_graph(build_generator(description), channels, size)
    return _graphs[key]


def save_model(
    path: Path, description: Description, forward: Weights, reverse: Weights | None = None, *, float16: bool = False
) -> ModelInfo:
    """Write a model file, with its network's graph.

    Args:
        path: The file, which is replaced if it exists.
        description: Everything but the weights.
        forward: The generator's state dictionary.
        reverse: That of the reverse generator, if `description.has_reverse`.
        float16: Store the weights at half the size. They are still loaded as float32.
    """
    tensors = {GRAPH: np.frombuffer(graph_of(description), np.uint8)}
    for direction, weights in (("forward", forward), ("reverse", reverse or {})):
        for name, tensor in weights.items():
            stored = tensor.half() if float16 and tensor.is_floating_point() else tensor
            tensors[f"{direction}.{name}"] = stored.detach().cpu().numpy().copy(order="C")
    fields = {"format": FORMAT_VERSION, **asdict(description)}
    metadata = {METADATA_KEY: json.dumps(fields | {"identity": identity_of(fields, tensors)})}
    with atomic_path(path) as draft:
        draft.write_bytes(safetensors.numpy.save(tensors, metadata))
    return read_info(path)


def load_state(model: ModelInfo, reverse: bool = False) -> dict[str, Tensor]:
    """The state dictionary of the network of `model`, or of its `reverse` one, in float32 on the CPU."""
    return {name: torch.from_numpy(values) for name, values in read_tensors(model, reverse)[0].items()}


def load_generator(model: ModelInfo, reverse: bool = False) -> nn.Module:
    """The network of `model`, or its `reverse` one: in float32 on the CPU, in evaluation mode. It must be ours."""
    if (name := model.description.architecture.name) not in GENERATORS:
        raise MRSynthError(f"The model {model.name} has its author's own network, {name}, which only its graph runs.")
    weights = load_state(model, reverse)
    with reporting_damage(model):
        # On the meta device nothing is allocated, whatever size the header asks for.
        with torch.device("meta"), _Uninitialised():
            network = build_generator(model.description)
        network.load_state_dict(weights, assign=True)
    return network.eval()


class _Uninitialised(TorchFunctionMode):
    """Skips filling tensors in place. On the meta device that does nothing but import the compiler, for a second."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__.endswith("_") and not func.__name__.startswith("_"):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **(kwargs or {}))
