"""The user's own networks and objectives: a recipe imports them, and nothing else does."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import torch

import mrsynth
from mrsynth.cli import main
from mrsynth.core.errors import MRSynthError
from mrsynth.models.catalogue import find_model
from mrsynth.models.storage import load_state
from mrsynth.synthesis.synthesizer import Synthesizer
from mrsynth.training.loop.measuring import Measurement
from mrsynth.training.recipe import load_recipe
from mrsynth.training.run import journal
from Testing.support.models import phantom_image
from Testing.support.training_data import SMALL, write_dataset

EXAMPLES = Path(__file__).parents[3] / "docs/examples"
QUICK = {name: value for name, value in SMALL["unet"].items() if not name.startswith("network.")}
NETWORKS = """
from torch import nn

class Net(nn.Module):
    '''With statistics, a shared layer and an idle one.'''
    def __init__(self, in_channels, out_channels, width=2):
        super().__init__()
        first, last = nn.Conv2d(in_channels, width, 3, padding=1), nn.Conv2d(width, out_channels, 1)
        shared, self.idle = nn.Conv2d(width, width, 1), nn.Conv2d(width, width, 1)
        self.layers = nn.Sequential(first, nn.BatchNorm2d(width), shared, nn.Dropout(0.1), shared, last)
    def forward(self, slices):
        return self.layers(slices)

class Halving(Net):
    def forward(self, slices):
        return self.layers(slices)[..., ::2, ::2]

class Fourier(Net):
    def forward(self, slices):
        import torch
        return torch.fft.fft2(self.layers(slices)).real
"""


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    mrsynth.prepare(write_dataset(tmp_path_factory.mktemp("scans"), "abc", ("ct", "t2")), folder, changes=QUICK)
    return folder


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(Measurement, "lesions", lambda _: "")
    (tmp_path / "own_networks.py").write_text(NETWORKS)
    (tmp_path / "own.toml").write_text('base = "unet"\n[network]\nname = "own_networks:Net"\nwidth = 4')
    yield tmp_path / "own.toml"
    sys.modules.pop("own_networks", None)


def train(cache, run, recipe, changes=None, **options):
    return mrsynth.train(cache, run, recipe=recipe, changes=QUICK | (changes or {}), iterations=4, **options)


def test_an_own_network_trains_resumes_and_is_fine_tuned(cache, recipe, tmp_path):
    def stop(share, step):
        if step.startswith("Iteration 1 "):
            (tmp_path / "broken/stop").touch()

    whole = train(cache, tmp_path / "whole", recipe)
    with pytest.raises(journal.Stopped):
        train(cache, tmp_path / "broken", recipe, progress=stop)
    assert train(cache, tmp_path / "broken", recipe).read_bytes() == whole.read_bytes()
    child = train(cache, tmp_path / "child", recipe, {"validation_share": 0}, start_from=whole)
    before, after = (load_state(find_model(path))["layers.0.weight"] for path in (whole, child))
    assert 0 < (after - before).abs().max() < 0.01


def test_no_model_or_run_imports_anything(cache, recipe, tmp_path):
    run, ct = tmp_path / "run", phantom_image("ct")
    model = train(cache, run, recipe)
    del sys.modules["own_networks"]  # its folder is still on the path

    assert np.ptp(sitk.GetArrayFromImage(Synthesizer(model, "cpu")(ct).image)) > 100
    with pytest.raises(MRSynthError, match=r'give the recipe this \[network\].*own_networks:Net.*"width": 4'):
        train(cache, tmp_path / "child", "unet", start_from=model)
    with pytest.raises(MRSynthError, match="only you can ask") as refusal:
        train(cache, tmp_path / "again", run)
    record = json.loads((run / "run.json").read_text())
    record["changed"] = []
    (run / "run.json").write_text(json.dumps(record))
    with pytest.raises(MRSynthError, match="another network"):
        train(cache, run, "unet")
    assert "own_networks" not in sys.modules

    assert load_recipe(run, refusal.value.hint.value).network == {"name": "own_networks:Net", "width": 4}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"network.name": "absent:Net"}, "No module named 'absent'.*beside"),
        ({"network.name": "own_networks:Absent"}, "no attribute 'Absent'"),
        ({"network.name": "own_networks.Net"}, "one of .*package.module:Class"),
        ({"network.name": "json:dumps"}, "subclass of torch.nn"),
        ({"network.name": "own_networks:Halving"}, r"into one of \(1, 1, 32, 32\), and gives \(1, 1, 16, 16\)"),
        ({"network.name": "own_networks:Fourier"}, "cannot be exported"),
        ({"network.depth": 3}, "depth"),
        ({"objective": "own_networks:Net"}, "subclass of .*Objective"),
    ],
)
def test_faulty_code_is_refused_before_any_work(cache, recipe, tmp_path, changes, cause):
    with pytest.raises(MRSynthError, match=cause):
        train(cache, tmp_path / "run", recipe, changes)
    assert not (tmp_path / "run").exists()


def test_a_network_s_options_may_come_before_its_name():
    assert load_recipe("unet", {"network.width": 4, "network.name": "a:B"}).network == {"name": "a:B", "width": 4}


def test_the_example_s_loss_steers_the_training(cache, recipe, tmp_path):
    weights = []
    for weight in (0, 5):
        changes = SMALL["unet"] | {"options.spectrum_weight": weight}
        weights.append(
            load_state(find_model(train(cache, tmp_path / str(weight), EXAMPLES / "spectrum.toml", changes)))
        )
    assert not torch.equal(*(one["head.weight"] for one in weights))
    assert journal.read_rows(tmp_path / "5/losses.csv")[0]["spectrum"] > 0


def test_the_monai_example_trains(cache, recipe, tmp_path):
    pytest.importorskip("monai")
    settings = [f"--set={name}={value}" for name, value in QUICK.items()]
    words = ["train", str(cache), "-o", str(tmp_path / "run"), "--recipe", str(EXAMPLES / "monai.toml")]
    assert main([*words, "--iterations=2", *settings]) == 0
    assert np.ptp(sitk.GetArrayFromImage(Synthesizer(tmp_path / "run", "cpu")(phantom_image("ct")).image)) > 100
