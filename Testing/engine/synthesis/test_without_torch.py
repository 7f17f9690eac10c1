"""On a CPU, only training and older model files need torch."""

import json
import subprocess
import sys

import pytest

from mrsynth.core.errors import MRSynthError
from mrsynth.synthesis.synthesizer import Synthesizer
from mrsynth.volumes.files import write_volume
from Testing.support.anatomy_models import wild_anatomy_model
from Testing.support.models import identity_model, phantom_image, rewritten

COMMANDS = """
import json, os, sys
from mrsynth.cli import main
from mrsynth.core import devices
devices.has_nvidia_driver = lambda: False
for words in json.loads(sys.argv[1]):
    assert main(words.split()) == 0, words
    assert not {"torch", "onnx"} & set(sys.modules), words
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
"""


def test_no_verb_but_train_imports_torch(tmp_path):
    for contrast in ("ct", "t2"):
        write_volume(phantom_image(contrast, (8, 96, 84), (18.0, 2.4, 2.4)), tmp_path / f"data/one/{contrast}.nrrd")
    wild_anatomy_model(tmp_path / "anatomy.safetensors")
    commands = [
        "synthesize data/one/ct.nrrd -o made.nrrd --uncertainty error.nrrd --force",
        "synthesize data/one/ct.nrrd -o series --dicom --force",
        "segment data/one/ct.nrrd -o labels.nrrd --anatomy-model anatomy.safetensors --force",
        "register data/one/t2.nrrd data/one/ct.nrrd -o moved.tfm --force",
        "evaluate made.nrrd data/one/t2.nrrd --alignment aligned --report case.html --force",
        "compare data --alignment aligned --no-lesions --report cohort.html --force",
        "convert series -o series.nrrd",
    ]

    subprocess.run([sys.executable, "-c", COMMANDS, json.dumps(commands)], cwd=tmp_path, check=True)


def test_where_torch_is_missing_a_gpu_falls_back_and_an_older_model_names_it(tmp_path, monkeypatch, caplog):
    path = identity_model(tmp_path / "old.safetensors")
    monkeypatch.setitem(sys.modules, "mrsynth.synthesis.torch_network", None)

    assert Synthesizer(path, "cuda")(phantom_image()[:, :, 12:13]).image
    assert "PyTorch is not installed" in caplog.text
    with pytest.raises(MRSynthError, match="The older model old needs PyTorch"):
        Synthesizer(rewritten(path))
