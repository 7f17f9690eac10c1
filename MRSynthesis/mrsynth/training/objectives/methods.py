"""The objective that a recipe names: one of ours, or the user's own."""

from importlib import import_module
from pkgutil import resolve_name

import torch

from mrsynth.core.errors import MRSynthError
from mrsynth.models.description import Description
from mrsynth.models.storage import build_generator, graph_of
from mrsynth.networks import GENERATORS, network_class
from mrsynth.training.objectives.base import Objective
from mrsynth.training.recipe import Recipe, checked, is_own, require_one_of

OWN = "package.module:Class"
OBJECTIVES = {
    "unet": "UNetObjective",
    "mrgan": "MRGANObjective",
    "pix2pix": "Pix2PixObjective",
    "anatomy": "AnatomyObjective",
}


def build_objective(recipe: Recipe, description: Description) -> Objective:
    """The method of `recipe`, with new networks for a model of this `description`."""
    network = description.architecture
    try:
        if is_own(network.name):
            _check_own_network(description)
        else:
            require_one_of("network.name", network.name, [*GENERATORS, OWN])
            checked(network.options, network_class(network.name), "network.")
        if is_own(recipe.objective):
            return _own_class(recipe.objective, Objective)(description, **recipe.options)
        require_one_of("objective", recipe.objective, [*OBJECTIVES, OWN])
        method = resolve_name(f"mrsynth.training.objectives.{recipe.objective}:{OBJECTIVES[recipe.objective]}")
        return method(description, **checked(recipe.options, method, "options."))
    except (ValueError, TypeError, IndexError, RuntimeError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise MRSynthError(f"The recipe cannot be used: {cause}.") from error


def build_weightless(recipe: Recipe, description: Description) -> Objective:
    """The objective without its weights: it shows a recipe's faults at once, and which data it needs."""
    import_module("torch._dynamo")  # the first optimiser would, and under the meta device torch 2.6 then fails
    with torch.device("cpu" if recipe.own_code else "meta"):  # others' code may read its weights as it builds them
        return build_objective(recipe, description)


def _own_class(name: str, base: type) -> type:
    try:
        found = resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"{name} cannot be imported ({error}). Install it, or put it beside a TOML recipe") from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ValueError(f"{name} must be a subclass of {base.__module__}.{base.__name__}")
    return found


def _check_own_network(description: Description) -> None:
    """What would otherwise show only after the scans are prepared, or when the model is first saved."""
    name, size = description.architecture.name, description.preprocessing.size
    _own_class(name, torch.nn.Module)
    given, wanted = ((1, count, size, size) for count in (description.input_channels, description.output_channels))
    with torch.no_grad():
        made = build_generator(description).eval()(torch.zeros(given))
    if (found := tuple(made.shape) if torch.is_tensor(made) else type(made).__name__) != wanted:
        raise ValueError(f"{name} must turn a tensor of {given} into one of {wanted}, and gives {found}")
    graph_of(description)
