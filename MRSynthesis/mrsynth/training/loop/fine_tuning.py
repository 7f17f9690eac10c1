"""Starting from another model's weights."""

from dataclasses import replace

import torch
from torch import Tensor

from mrsynth.models.description import Description, ModelInfo
from mrsynth.models.storage import build_generator, load_state
from mrsynth.training.config import parent_target
from mrsynth.training.objectives.base import Objective


def load_weights(objective: Objective, description: Description, model: ModelInfo) -> None:
    """Put the weights of `model` into the generators of `objective`, which trains a model of this `description`."""
    objective.generator.load_state_dict(weights_for(description, model))
    if objective.reverse is not None and model.description.has_reverse:
        objective.reverse.load_state_dict(load_state(model, reverse=True))


def weights_for(description: Description, model: ModelInfo) -> dict[str, Tensor]:
    """The weights of `model`, with its last layer's channels chosen for the targets of `description`."""
    weights, count = load_state(model), len(model.description.targets)
    origins = [parent_target(model, target) for target in description.target_contrasts]
    if origins == list(range(count)):
        return weights
    # The axes that run over the targets are those that change with their number.
    other = description if len(origins) != count else replace(description, targets=description.targets[:1])
    shapes = {name: tensor.shape for name, tensor in build_generator(other).state_dict().items()}
    for name, tensor in weights.items():
        for axis in (axis for axis, size in enumerate(shapes[name]) if size != tensor.shape[axis]):
            weights[name] = torch.cat([tensor.chunk(count, axis)[origin] for origin in origins], axis)
    return weights
