"""The objective that a recipe names."""

from importlib import import_module

import torch

from mrsynth.core.errors import MRSynthError
from mrsynth.models.description import Description
from mrsynth.networks import GENERATORS
from mrsynth.training.objectives.base import Objective
from mrsynth.training.recipe import Recipe, checked, require_one_of

OBJECTIVES = {
    "unet": "UNetObjective",
    "mrgan": "MRGANObjective",
    "pix2pix": "Pix2PixObjective",
    "anatomy": "AnatomyObjective",
}


def build_objective(recipe: Recipe, description: Description) -> Objective:
    """The method of `recipe`, with new networks for a model of this `description`."""
    architecture = description.architecture
    try:
        checked(architecture.options, _named("network.name", architecture.name, GENERATORS, "networks"), "network.")
        method = _named("objective", recipe.objective, OBJECTIVES, "training.objectives")
        objective = method(description, **checked(recipe.options, method, "options."))
    except (ValueError, TypeError, IndexError, RuntimeError) as error:
        raise MRSynthError(f"The recipe cannot be used: {str(error).splitlines()[0]}.") from error
    return objective


def build_weightless(recipe: Recipe, description: Description) -> Objective:
    """The objective without its weights: it shows a recipe's faults at once, and which data it needs."""
    import_module("torch._dynamo")  # the first optimiser would, and under the meta device torch 2.6 then fails
    with torch.device("meta"):
        return build_objective(recipe, description)


def _named(setting: str, name: str, classes: dict[str, str], package: str) -> type:
    require_one_of(setting, name, classes)
    return getattr(import_module(f"mrsynth.{package}.{name}"), classes[name])
