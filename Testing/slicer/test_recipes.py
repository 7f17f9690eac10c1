"""A model of each recipe, fresh from a few steps of training, runs in the panel."""

import numpy as np
import pytest
import slicer

from mrsynth.cli import main
from mrsynth.training.recipe import recipe_names
from MRSynthesisLib.scene import tags
from Testing.host import loading
from Testing.host.user import click, synthesize
from Testing.support.training_data import small_arguments, write_dataset


@pytest.mark.parametrize("recipe", [name for name in recipe_names() if name != "anatomy"])  # that makes no images
def test_a_recipes_model_runs_in_the_panel(host, panel, tmp_path, recipe):
    source, run = "t1" if recipe.startswith("pix2pix") else "ct", tmp_path / "mine"
    dataset = write_dataset(tmp_path / "dataset", ["a"])
    arguments = ["--source", source, "--target", "t2", "--iterations", "2", *small_arguments(recipe)]
    assert main(["train", str(dataset), "-o", str(run), *arguments]) == 0
    host.dialogs.answers.append(run / "model.safetensors")
    panel.synthesis.add.click()
    result = synthesize(panel, loading.add_phantom(source, (10, 72, 60), (10.0, 3.2, 3.2)), "mine")
    voxels = slicer.util.arrayFromVolume(result)
    assert tags.provenance(result).model == "mine" and np.isfinite(voxels).all() and voxels.any()
    assert panel.result.overlay.enabled == recipe.startswith("unet")
    if recipe == "mrgan":
        assert (
            click(panel.compare.cycle, panel.compare.activity).synthetic.GetName().startswith("SYNTHETIC WINDOWED CT")
        )
