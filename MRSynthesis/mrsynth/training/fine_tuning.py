"""Starting from another model: what the new model keeps of it."""

from dataclasses import replace

import torch
from torch import Tensor

from mrsynth.core.contrasts import Contrast, parse_contrasts
from mrsynth.core.errors import MRSynthError
from mrsynth.models.description import Description, ModelInfo, ScaledContrast
from mrsynth.models.storage import build_generator, load_generator
from mrsynth.training.objectives.base import Objective


def child_description(parent: ModelInfo, sources: str, targets: str) -> Description:
    """The model that `parent` becomes when it learns `sources` to `targets`, each joined by +.

    It keeps the network, the slices and the scales. It may have fewer targets, or new ones of the same modality.
    """
    model, inputs, outputs = parent.description, parse_contrasts(sources), parse_contrasts(targets)
    kept = [*model.sources, *(model.targets[_origin(parent, target)] for target in outputs)]
    if [one.modality for one in inputs + outputs] != [one.contrast.modality for one in kept] or len(inputs) != len(
        model.sources
    ):
        raise MRSynthError(f"{parent.name} is a {parent.direction} model, so it cannot learn {sources} to {targets}.")
    scaled = tuple(ScaledContrast(new, old.scale) for new, old in zip(inputs + outputs, kept, strict=True))
    return Description(scaled[: len(inputs)], scaled[len(inputs) :], model.architecture, model.preprocessing)


def load_weights(objective: Objective, description: Description, model: ModelInfo) -> None:
    """Put the weights of `model` into the generators of `objective`, which trains a model of this `description`."""
    objective.generator.load_state_dict(weights_for(description, model))
    if objective.reverse is not None and model.description.has_reverse:
        objective.reverse.load_state_dict(load_generator(model, reverse=True).state_dict())


def weights_for(description: Description, model: ModelInfo) -> dict[str, Tensor]:
    """The weights of `model`, with its last layer's channels chosen for the targets of `description`."""
    weights, count = load_generator(model).state_dict(), len(model.description.targets)
    origins = [_origin(model, target) for target in description.target_contrasts]
    if origins == list(range(count)):
        return weights
    # The axes that run over the targets are those that change with their number.
    other = description if len(origins) != count else replace(description, targets=description.targets[:1])
    with torch.device("meta"):
        shapes = {name: tensor.shape for name, tensor in build_generator(other).state_dict().items()}
    for name, tensor in weights.items():
        for axis in (axis for axis, size in enumerate(shapes[name]) if size != tensor.shape[axis]):
            weights[name] = torch.cat([tensor.chunk(count, axis)[origin] for origin in origins], axis)
    return weights


def _origin(parent: ModelInfo, target: Contrast) -> int:
    """The index of the parent's target that `target` starts from: itself if it is one, and else the chosen one."""
    known = parent.description.target_contrasts
    return known.index(target if target in known else parent.target)
