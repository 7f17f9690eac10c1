"""Models, caches and stopped runs that the releases themselves made. Testing/tools/make_released.py tells how."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

import mrsynth
from mrsynth.core.errors import MRSynthError
from mrsynth.datasets.find import find_cases
from mrsynth.models.catalogue import find_model
from mrsynth.models.editing import edit_card
from mrsynth.models.patients import split_in_model
from mrsynth.synthesis.synthesizer import Synthesizer
from mrsynth.training.data import preparation as stacks
from mrsynth.training.loop.measuring import Measurement
from mrsynth.training.run import journal
from mrsynth.volumes.files import read_volume
from mrsynth.volumes.provenance import provenance_of
from Testing.tools.make_released import PIX2PIX, STOPPED, UNET

RELEASED = Path(__file__).parents[2] / "released"
SCANS = RELEASED / "scans"


@pytest.fixture(params=["0.1.0", "0.2.0"])
def release(request, tmp_path, monkeypatch):
    monkeypatch.setattr(Measurement, "lesions", lambda _: "")
    return shutil.copytree(RELEASED / request.param, tmp_path / "release")


def iterations_taken(dataset, run, **options):
    steps = []
    mrsynth.train(dataset, run, iterations=4, device="cpu", progress=lambda _, step: steps.append(step), **options)
    return [int(step.split()[1]) for step in steps if step.startswith("Iteration")]


@pytest.mark.parametrize("name", STOPPED)
def test_a_stopped_run_goes_on_as_it_was_started(release, name, monkeypatch):
    monkeypatch.delattr(stacks.CaseSlicer, "parts")  # its slices must be found, not made again
    (dataset, options), run = STOPPED[name], release / name
    record = (run / "run.json").read_bytes()

    assert iterations_taken(SCANS if dataset == "scans" else release / dataset, run, **options) == [3, 4]

    assert (run / "run.json").read_bytes() == record
    assert [row["iteration"] for row in journal.read_rows(run / "losses.csv")] == [1, 2, 3, 4]
    settings, model = json.loads(record)["settings"], find_model(run).description
    assert model.sources[0].scale == settings["slices"]["mr_scale" if name == "pix2pix" else "ct_scale"]
    assert (settings["from"] or "4 iterations.") in model.card.summary


def test_a_stopped_run_refuses_what_it_was_not_started_with(release):
    for options, cause in [
        ({"changes": UNET | {"batch": 3}}, "batch"),
        ({"changes": UNET, "recipe": "unet-simulated-ct"}, "options.simulated"),
        ({"changes": UNET, "start_from": "ct-t2"}, "from"),
    ]:
        with pytest.raises(MRSynthError, match=rf"other settings \({cause}\)"):
            iterations_taken(SCANS, release / "unet", **options)
    (release / "fine-tuned/checkpoint.safetensors").unlink()  # which alone stood in for the replaced first model
    with pytest.raises(MRSynthError, match=r"other settings \(from\)"):
        iterations_taken(SCANS, release / "fine-tuned", **STOPPED["fine-tuned"][1])


def test_a_cache_serves_a_new_run_without_its_scans(release, caplog):
    assert iterations_taken(release / "cache", release / "new", recipe="pix2pix-256", changes=PIX2PIX) == [1, 2, 3, 4]
    assert "from an earlier release" in caplog.text


def test_a_new_run_scales_an_earlier_caches_scans_as_synthesis_does(tmp_path, monkeypatch):
    monkeypatch.setattr(Measurement, "lesions", lambda _: "")
    with monkeypatch.context() as earlier:
        earlier.setattr(stacks, "CALIBRATION", 1)
        mrsynth.prepare(SCANS, tmp_path / "cache", changes=UNET)
    (index,) = (tmp_path / "cache").glob("index-*")
    before = json.loads(index.read_bytes())
    index.write_text(json.dumps({name: value for name, value in before.items() if name != "calibration"}))

    iterations_taken(tmp_path / "cache", tmp_path / "new", changes=UNET)

    files = [{stack["file"] for stack in fields["stacks"]} for fields in (before, json.loads(index.read_bytes()))]
    assert files[1] and files[0].isdisjoint(files[1])


def test_a_model_gives_the_image_that_it_gave_and_keeps_its_identity(release):
    earlier = read_volume(release / "synthetic.nii.gz")
    model = edit_card(release / "finished", terms="Edited.")

    image = Synthesizer(model, "cpu")(read_volume(SCANS / "a/ct.nii.gz")).image

    before, now = map(sitk.GetArrayFromImage, (earlier, image))
    assert np.abs(now - before)[before > 0].mean() < 0.03 * np.median(before[before > 0])
    assert provenance_of(image).identity == provenance_of(earlier).identity


def test_a_models_patients_are_known_and_handed_down(release):
    renamed = shutil.copytree(SCANS / "a", release / "others/b").parent
    (case,) = find_cases([renamed], "ct", "t2")
    child = mrsynth.train(renamed, release / "child", start_from=release / "finished", changes=UNET, iterations=1)

    assert split_in_model(find_model(release / "finished"), case) == "train"
    assert [len(seen.digests["train"]) for seen in find_model(child).description.patients] == [4, 2]
