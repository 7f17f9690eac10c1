"""Phantom datasets, and each recipe at a size that trains in seconds."""

import SimpleITK as sitk
import torch

from mrsynth.training.data.batches import DRAWS, UNIFORM
from mrsynth.training.objectives.methods import build_objective
from mrsynth.training.recipe import load_recipe
from Testing.support.models import phantom_image

_SLICES = {"slices.size": 32, "slices.pixel_mm": 7.0, "registration": "none"}
_UNET = _SLICES | {"network.widths": [12, 16], "options.crop": 32, "batch": 4}
_MRGAN = _SLICES | {"network.width": 6, "network.blocks": 1, "options.discriminator_width": 4}
_PIX2PIX = _SLICES | {"network.width": 16, "network.levels": 4, "options.discriminator_width": 4}
SMALL = {
    "unet": _UNET,
    "unet-simulated-ct": _UNET | {"slices.size": 64, "slices.pixel_mm": 3.5},
    "mrgan": _MRGAN,
    "mrgan-paired": _MRGAN,
    "mrgan-unpaired": _MRGAN,
    "pix2pix-256": _PIX2PIX,
    "pix2pix-512": _PIX2PIX | {"network.levels": 6, "slices.size": 64, "slices.pixel_mm": 3.5},
}


def write_dataset(root, subjects, contrasts=("ct", "t1", "t2"), shape=(10, 72, 60), spacing=(10.0, 3.2, 3.2)):
    for seed, subject in enumerate(subjects):
        (root / subject).mkdir(parents=True, exist_ok=True)
        for contrast in contrasts:
            sitk.WriteImage(phantom_image(contrast, shape, spacing, seed), root / subject / f"{contrast}.nii.gz")
    return root


def small_arguments(recipe, **changes):
    """For the command line."""
    settings = [f"--set={name}={value}" for name, value in (SMALL[recipe] | changes).items()]
    return ["--recipe", recipe, "--device", "cpu", *settings]


def small_objective(name, source="ct", **options):
    recipe = load_recipe(name, SMALL[name] | {f"options.{key}": value for key, value in options.items()})
    torch.manual_seed(0)
    return build_objective(recipe, recipe.describe(source, "t2"))


def random_batches(objective, count=1, side=32, slices=1):
    return {
        pool: {name: torch.rand(count, slices, side, side) * 2 - 1 for name in channels}
        | {UNIFORM: torch.rand(count, DRAWS)}
        for pool, channels in objective.pools.items()
    }
