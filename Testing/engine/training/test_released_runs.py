"""Models, caches and stopped runs that the releases themselves made. Testing/tools/make_released.py tells how."""

import json
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

import mrsynth
from mrsynth.core.errors import MRSynthError
from mrsynth.models.catalogue import find_model
from mrsynth.models.description import CALIBRATION
from mrsynth.models.editing import edit_card
from mrsynth.models.patients import split_in_model
from mrsynth.models.storage import load_generator, save_model
from mrsynth.synthesis.synthesizer import Synthesizer
from mrsynth.training import recipe
from mrsynth.training.data import cache, preparation
from mrsynth.training.loop.measuring import Measurement
from mrsynth.training.run import journal
from mrsynth.volumes.files import read_volume
from mrsynth.volumes.provenance import provenance_of
from Testing.support.dataset_files import find_cases
from Testing.tools.make_released import PIX2PIX, STOPPED, UNET

RELEASED = Path(__file__).parents[2] / "released"
SCANS = RELEASED / "scans"


@pytest.fixture(params=["0.1.0", "0.2.0", "0.3.0"])
def release(request, tmp_path, monkeypatch):
    monkeypatch.setattr(Measurement, "lesions", lambda _: "")
    return shutil.copytree(RELEASED / request.param, tmp_path / "release")


def iterations_taken(dataset, run, **options):
    steps = []
    mrsynth.train(dataset, run, iterations=4, device="cpu", progress=lambda _, step: steps.append(step), **options)
    return [int(step.split()[1]) for step in steps if step.startswith("Iteration")]


@pytest.mark.parametrize("name", STOPPED)
def test_a_stopped_run_goes_on_as_it_was_started(release, name, monkeypatch):
    monkeypatch.delattr(preparation.CaseSlicer, "parts")  # its slices must be found, not made again
    (dataset, options), run = STOPPED[name], release / name
    record = (run / "run.json").read_bytes()

    assert iterations_taken(SCANS if dataset == "scans" else release / dataset, run, **options) == [3, 4]

    assert (run / "run.json").read_bytes() == record
    assert [row["iteration"] for row in journal.read_rows(run / "losses.csv")] == [1, 2, 3, 4]
    settings, model = json.loads(record)["settings"], find_model(run).description
    by_recipe = settings["slices"]["mr_scale" if name == "pix2pix" else "ct_scale"]
    recorded = json.loads(record).get("description")
    assert model.sources[0].scale == (recorded["sources"][0]["scale"] if recorded else by_recipe)
    assert (model.preprocessing.cupping, model.preprocessing.calibration) == (False, 1)
    assert (settings["from"] or "4 iterations.") in model.card.summary


def test_a_stopped_run_refuses_what_it_was_not_started_with(release):
    for options, cause in [
        ({"changes": UNET | {"batch": 3}}, "batch"),
        ({"changes": UNET, "recipe": "unet-simulated-ct"}, "options.simulated(, recipe)?"),
        ({"changes": UNET, "start_from": "ct-t2"}, "from"),
    ]:
        with pytest.raises(MRSynthError, match=rf"other settings \({cause}\)"):
            iterations_taken(SCANS, release / "unet", **options)
    (release / "fine-tuned/checkpoint.safetensors").unlink()  # which alone stood in for the replaced first model
    with pytest.raises(MRSynthError, match=r"other settings \(from\)"):
        iterations_taken(SCANS, release / "fine-tuned", **STOPPED["fine-tuned"][1])


def test_a_cache_serves_a_new_run_without_its_scans(release, caplog):
    assert iterations_taken(release / "cache", release / "new", recipe="pix2pix-256", changes=PIX2PIX) == [1, 2, 3, 4]
    assert "from another release" in caplog.text


@pytest.fixture
def newer_ct_model(tmp_path, monkeypatch):
    """The bundled CT network, as one that takes cupping out."""
    monkeypatch.setattr(Measurement, "lesions", lambda _: "")
    model = find_model("ct-t2")
    preprocessing = replace(model.description.preprocessing, cupping=True, calibration=CALIBRATION)
    description = replace(model.description, preprocessing=preprocessing)
    return save_model(tmp_path / "newer.safetensors", description, load_generator(model).state_dict()).path


@pytest.mark.parametrize("has_scans", [False, True])
def test_a_cache_for_the_bundled_model_of_0_3_0_serves_a_newer_one(newer_ct_model, tmp_path, caplog, has_scans):
    """The model says how its slices were made: anew if the scans are there, and otherwise as 0.3.0 made them."""
    shutil.unpack_archive(RELEASED / "0.3.0/from-ct-t2.zip", folder := tmp_path / "cache")
    if has_scans:
        move_scans(folder)
    options = {"start_from": newer_ct_model, "changes": {"registration": "none", "batch": 1, "options.crop": 32}}

    assert iterations_taken(folder, tmp_path / "run", **options) == [1, 2, 3, 4]

    made = find_model(tmp_path / "run").description.preprocessing
    assert (made.cupping, made.calibration) == ((True, CALIBRATION) if has_scans else (False, 1))
    assert ("used as they are" in caplog.text) != has_scans
    assert iterations_taken(folder, tmp_path / "run", **options) == []


def test_an_earlier_cache_trains_beside_its_scans_on_a_machine_without_imaging_libraries(release, monkeypatch, caplog):
    move_scans(release / "cache")
    monkeypatch.setitem(sys.modules, "SimpleITK", None)

    assert iterations_taken(release / "cache", release / "new", recipe="pix2pix-256", changes=PIX2PIX) == [1, 2, 3, 4]
    assert "used as they are" in caplog.text


def test_a_cache_with_a_windowed_source_of_a_ct_trains_without_its_scans(tmp_path, monkeypatch, caplog):
    (folder := tmp_path / "scans/a").mkdir(parents=True)
    shutil.copy(SCANS / "a/ct.nii.gz", folder)
    sitk.WriteImage(sitk.ReadImage(folder / "ct.nii.gz") + 5, folder / "cbct.nii.gz")
    with monkeypatch.context() as earlier:
        earlier.setattr(recipe._Slices, "source_scale", lambda *_: "ct-centred")
        mrsynth.prepare(folder.parent, tmp_path / "cache", source="cbct", target="ct", changes=UNET)
    shutil.rmtree(folder)

    iterations_taken(tmp_path / "cache", tmp_path / "run", changes=UNET)

    assert find_model(tmp_path / "run").description.sources[0].scale == "ct-centred" and "brain window" in caplog.text


def move_scans(folder):
    """Make the cache in `folder` one that was prepared from SCANS."""
    table, (index,) = folder / "manifest.csv", folder.glob("index-*")
    table.write_bytes(table.read_bytes().replace(b"/tmp/study/scans", str(SCANS).encode()))
    index.write_text(json.dumps(json.loads(index.read_bytes()) | {"manifest": cache._manifest_key(folder)}))


def test_a_new_run_prepares_an_earlier_releases_cache_again(release):
    move_scans(release / "cache")
    (index,) = (release / "cache").glob("index-*")
    before = json.loads(index.read_bytes())

    iterations_taken(release / "cache", release / "new", recipe="pix2pix-256", changes=PIX2PIX)

    files = [{stack["file"] for stack in fields["stacks"]} for fields in (before, json.loads(index.read_bytes()))]
    assert files[1] and files[0].isdisjoint(files[1])
    assert find_model(release / "new").description.preprocessing.calibration == CALIBRATION


def test_a_cache_for_the_bundled_model_of_0_2_0_names_the_cause_and_a_way_that_works(tmp_path, monkeypatch):
    """That model's slices were those of the unet recipe."""
    monkeypatch.setattr(Measurement, "lesions", lambda _: "")
    folder = shutil.copytree(RELEASED / "0.2.0/fine-tuned/cache", tmp_path / "cache")

    with pytest.raises(MRSynthError, match=r"(?s)the model ct-t2 needs other slices.*with the recipe unet, or"):
        iterations_taken(folder, tmp_path / "run", start_from="ct-t2", changes=UNET)

    assert iterations_taken(folder, tmp_path / "run", recipe="unet", changes=UNET) == [1, 2, 3, 4]


def test_the_recipe_and_the_manifest_of_0_3_0_train(tmp_path, monkeypatch):
    monkeypatch.setattr(Measurement, "lesions", lambda _: "")
    table = (RELEASED / "0.3.0/finished/manifest.csv").read_bytes()
    (tmp_path / "scans.csv").write_bytes(table.replace(b"/tmp/study/scans", str(SCANS).encode()))

    model = mrsynth.train(tmp_path / "scans.csv", tmp_path / "run", recipe=RELEASED / "0.3.0/recipe.toml", device="cpu")

    description = find_model(model).description
    assert (description.sources[0].scale, description.architecture.options) == ("ct-full", {"widths": [2, 2]})
    assert "4 iterations" in description.card.summary and "of 1 patient" in description.card.training_data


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

    inherited = 4 if find_model(release / "finished").description.patients else 2  # format 1 hashed only the files
    assert split_in_model(find_model(release / "finished"), case) == "train"
    assert [len(seen.digests["train"]) for seen in find_model(child).description.patients] == [4, inherited]
