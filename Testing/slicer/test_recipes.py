"""A model of each recipe, fresh from a few steps of training, runs in the panel."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import slicer

from mrsynth.cli import main
from mrsynth.models.description import read_info
from mrsynth.models.header import read_fields
from mrsynth.models.tensors import read_tensors
from mrsynth.training.recipe import recipe_names
from MRSynthesisLib.jobs import shared_runner
from MRSynthesisLib.scene import tags
from Testing.host import loading
from Testing.host.user import click, pick, synthesize
from Testing.support.models import rewritten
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


def test_a_colleagues_own_network_runs_without_its_code_or_torch(host, panel, model, tmp_path, monkeypatch):
    """Its name is that of a module which would fail, were it imported. So would torch."""
    for name in ("their_networks", "torch"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    pick(panel.advanced.device, "cpu")
    shared_runner().shut_down()
    theirs, graph = Path(shutil.copy(model, tmp_path / "theirs.safetensors")), read_tensors(read_info(model))[1]
    rewritten(theirs, graph, architecture=read_fields(model)["architecture"] | {"name": "their_networks:Net"})
    host.dialogs.answers.append(theirs)
    panel.synthesis.add.click()
    ct = loading.add_phantom("ct", (10, 72, 60), (10.0, 3.2, 3.2))
    own, built_in = (slicer.util.arrayFromVolume(synthesize(panel, ct, name)) for name in ("theirs", "tiny"))
    shared_runner().shut_down()
    assert own.any()
    np.testing.assert_allclose(own, built_in, atol=1)
