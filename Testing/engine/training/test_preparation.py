"""Recipes, and the way from scans to batches."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
import torch

import mrsynth
from mrsynth.cli import main
from mrsynth.core.errors import MRSynthError
from mrsynth.models.catalogue import find_model
from mrsynth.training.data import preparation
from mrsynth.training.data.batches import Feeder, Pool
from mrsynth.training.data.cache import Stack
from mrsynth.training.objectives.methods import build_weightless
from mrsynth.training.processes import Processes
from mrsynth.training.recipe import load_recipe, recipe_names
from mrsynth.volumes.files import write_volume
from mrsynth.volumes.provenance import UNKNOWN, mark_synthetic
from Testing.support.models import phantom_image
from Testing.support.motion import person
from Testing.support.training_data import SMALL, small_arguments, write_dataset


def outlined(recipe):
    return build_weightless(recipe, recipe.describe("ct", "t2+t1+flair" if recipe.first_model else "t2"))


def stacks_in(cache):
    (index,) = cache.glob("index-*.json")
    return [Stack(**fields) for fields in json.loads(index.read_text())["stacks"]]


def test_the_bundled_recipes():
    pools = {name: list(outlined(load_recipe(name)).pools) for name in recipe_names()}
    assert pools == dict.fromkeys(SMALL, ["paired"]) | {  # noqa: RUF024
        "mrgan": ["sources", "targets", "paired"],
        "unet-simulated-ct": ["paired", "labels"],
        "mrgan-unpaired": ["sources", "targets"],
        "anatomy": ["anatomy"],
    }
    assert load_recipe("pix2pix-512").describe("t1", "t2").preprocessing.size == 512


def test_a_recipe_as_notepad_saves_it(tmp_path):
    text = 'base = "pix2pix-256"\r\niterations = 1e3\r\n[options]\r\nvoxel_weight = 50\r\n'
    (tmp_path / "mine.toml").write_bytes(text.encode("utf-8-sig"))
    changes = {"iterations": 1000, "options.voxel_weight": 50.0}
    assert load_recipe(tmp_path / "mine.toml") == load_recipe("pix2pix-256", changes)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("iteratons = 5", "no setting 'iteratons'"),
        ("iterations = 2.5", "iterations must be a whole number"),
        ("batch = '4'", "batch must be a whole number"),
        ("batch = 4,5", "line 2"),
        ("format = 2", "newer"),
        ("options.learning_rate = -1", "0 or more"),
        ("options.learning_rate = nan", "0 or more"),
        ("options.paired = 'false'", "true or false"),
        ("options.cycle = 1", "no setting 'options.cycle'"),
        ("options.discriminator = 'D9'", "one of D1"),
        ("network.name = 'vgg'", "network.name is one of"),
        ("slices.size = 250", "multiple of 4"),
        ("slices.size = 16", "too small"),
        ("slices.mr_scale = 'ct-window'", "mr_scale is one of mr-median, simple-8bit"),
    ],
)
def test_bad_recipes(tmp_path, text, cause):
    (tmp_path / "bad.toml").write_text(f'base = "mrgan"\n{text}')
    with pytest.raises(MRSynthError, match=cause):
        outlined(load_recipe(tmp_path / "bad.toml"))


def test_pairs_are_registered_and_bad_cases_named(tmp_path, caplog):
    data = tmp_path / "data"
    for contrast in ("ct", "t2"):
        write_volume(person(contrast), data / f"aligned/{contrast}.nii.gz")
    for name in ("moved", "stranger", "cut", "swapped", "made"):
        shutil.copytree(data / "aligned", data / name)
    ct = sitk.ReadImage(data / "aligned/ct.nii.gz")
    sitk.WriteImage(ct, data / "swapped/t2.nii.gz")
    ct.SetOrigin(np.add(ct.GetOrigin(), (14, -9, 6)))
    sitk.WriteImage(ct, data / "moved/ct.nii.gz")
    sitk.WriteImage(person("t2", seed=1), data / "stranger/t2.nii.gz")
    (data / "cut/t2.nii.gz").write_bytes((data / "aligned/t2.nii.gz").read_bytes()[:5000])
    mark_synthetic(made := phantom_image("t2"), UNKNOWN)
    write_volume(made, data / "made/t2.nii.gz")
    changes = SMALL["mrgan"] | {"registration": "rigid"}
    pairing = mrsynth.prepare(data, tmp_path / "cache", recipe="mrgan", changes=changes)
    verdicts = {entry.scan.subject: f"{entry.status}: {entry.reason}" for entry in pairing.entries}
    for name, words in (
        ("stranger", "unpaired: .*badly aligned"),
        ("cut", "cut short"),
        ("swapped", "is a CT"),
        ("made", "synthetic"),
    ):
        assert re.search(words, verdicts[name]) and name in caplog.text
    assert "2 paired, 2 unpaired" in pairing.summary()
    found = stacks_in(tmp_path / "cache")
    assert [stack.channels for stack in found if stack.subject == "stranger"] == [["ct", "head"], ["t2", "head"]]
    aligned, moved = (
        np.load(tmp_path / "cache" / stack.file).astype(float) for stack in found if stack.has("ct", "t2")
    )
    assert np.abs(aligned[:, 0] - moved[:, 0]).mean() < 0.03
    forced = mrsynth.prepare(data / "stranger", tmp_path / "forced", recipe="mrgan", changes=changes, force=True)
    assert "1 paired" in forced.summary()
    assert [warning[:7] for warning in stacks_in(tmp_path / "forced")[0].warnings] == ["Forced:"]


def test_a_file_that_cannot_be_opened_costs_only_its_case(tmp_path, monkeypatch, caplog):
    data, opened = write_dataset(tmp_path / "data", "ab", ("ct", "t2")), Path.open

    def refusing(path, *arguments, **options):
        if path == data / "a/t2.nii.gz":
            raise PermissionError(13, "Permission denied", str(path))
        return opened(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", refusing)
    pairing = mrsynth.prepare(data, tmp_path / "cache", changes=SMALL["unet"])

    assert [stack.subject for stack in stacks_in(tmp_path / "cache")] == ["b"]
    assert "Permission denied" in caplog.text and "1 paired" in pairing.summary()


def test_single_slices_on_one_grid_train_as_they_lie_and_the_card_says_so(tmp_path):
    data = write_dataset(tmp_path / "data", "ab", ("ct", "t2"), shape=(1, 72, 60))
    shifted = sitk.ReadImage(data / "b/t2.nii.gz")
    shifted.SetOrigin(np.add(shifted.GetOrigin(), (9, 0, 0)))
    sitk.WriteImage(shifted, data / "b/t2.nii.gz")
    changes = SMALL["unet"] | {"registration": "rigid"}

    model = mrsynth.train(data, tmp_path / "run", changes=changes, iterations=1, device="cpu")

    assert re.search("of 1 patient.* Of 1 pair: Too thin", find_model(model).description.card.training_data)


@pytest.mark.parametrize(
    ("source", "target", "scale"),
    [("cbct", "ct", "ct-hu"), ("ncct", "cect", "ct-hu"), ("cbct", "t2", "ct-full"), ("ct", "t2", "ct-centred")],
)
def test_a_ct_source_is_taken_whole_where_the_brain_window_would_not_do(source, target, scale):
    model = load_recipe("unet").describe(source, target)

    assert (model.sources[0].scale, model.preprocessing.cupping) == (scale, scale == "ct-full")


def test_preparation_resumes_and_follows_an_edited_table(tmp_path, monkeypatch, capsys):
    data, cache, sliced = write_dataset(tmp_path / "data", "abc"), tmp_path / "cache", []
    arguments = ["-o", str(cache), *small_arguments("mrgan")[4:], "--recipe=mrgan"]
    slice_case = preparation.CaseSlicer.parts

    def interrupted_once(slicer):
        sliced.append(slicer.case.name)
        if sliced == ["a", "b"]:
            raise KeyboardInterrupt
        return slice_case(slicer)

    monkeypatch.setattr(preparation.CaseSlicer, "parts", interrupted_once)
    assert main(["prepare", str(data), *arguments, "--dry-run"]) == 0
    assert "3 paired" in capsys.readouterr().out and not sliced
    assert [main(["prepare", str(data), *arguments]) for _ in range(3)] == [130, 0, 0]
    assert sliced == ["a", "b", "b", "c"]
    edited = (cache / "manifest.csv").read_bytes().replace(b"c,ct,paired", b"c,ct,skip")
    (cache / "manifest.csv").write_bytes(edited)
    model = mrsynth.train(cache, tmp_path / "run", recipe="mrgan", changes=SMALL["mrgan"], iterations=1, device="cpu")
    assert "paired slices of 2 patients" in find_model(model).description.card.training_data
    assert main(["prepare", str(data), *arguments]) == 1
    assert "has been edited" in capsys.readouterr().err
    assert (cache / "manifest.csv").read_bytes() == edited
    assert main(["prepare", str(data), *arguments, "--overwrite"]) == 0
    assert main(["prepare", str(write_dataset(data, "abcd")), *arguments]) == 0
    assert "4 paired" in capsys.readouterr().out and len(list(cache.glob("*.csv"))) == 1


@pytest.mark.parametrize(("scale", "levels"), [("simple-8bit", (3, 6)), ("adaptive-8bit", (200, 256))])
def test_the_articles_grey_level_conversions(tmp_path, scale, levels):
    """On the scan's own pixels, so that resampling adds no levels. The phantom's T2 reaches about 1200."""
    data = write_dataset(tmp_path / "data", "a", ["t1", "t2"], (6, 64, 64), (10.0, 3.5, 3.5))
    changes = SMALL["pix2pix-512"] | {"slices.mr_scale": scale}
    mrsynth.prepare(data, tmp_path / "cache", source="t1", recipe="pix2pix-512", changes=changes)
    _, t2, head = np.load(tmp_path / "cache" / stacks_in(tmp_path / "cache")[0].file).astype(float).swapaxes(0, 1)
    grey = (t2[head == 1] + 1) * 127.5
    assert np.abs(grey - grey.round()).max() < 0.1 and levels[0] <= grey.max() <= levels[1]


def test_batches(tmp_path):
    """Each plane holds its stack, slice and channel as digits."""
    listed = []
    for number, usable in enumerate(([0, 1, 4], [0, 1, 2])):
        planes = 100 * number + 10 * np.arange(usable[-1] + 1)[:, None] + np.arange(2)
        np.save(tmp_path / f"{number}.npy", np.tile(planes[..., None, None], (4, 4)).astype(np.float16))
        listed.append(Stack("", f"{number}.npy", ["ct", "t2"], usable, 2 - number, {}, []))

    def drawn(batch, rank=0, count=1, resident=False):
        pools = {"paired": Pool(tmp_path, listed, ("t2", "ct"), neighbours=1)}
        (feeder := Feeder(pools, batch, 0, Processes(torch.device("cpu"), rank, count), resident)).load(7)
        return feeder.batches["paired"]

    whole = drawn(60)
    assert {tuple(sample) for sample in whole["ct"][..., 0, 0].tolist()} == {
        *[(0, 0, 20), (0, 10, 30), (20, 40, 40)],
        *[(100, 100, 110), (100, 110, 120), (110, 120, 120)],
    }
    assert whole["t2"].equal(whole["ct"] + 1)
    torch.testing.assert_close(drawn(60, resident=True), whole)
    torch.testing.assert_close(drawn(30, 1, 2), {name: tensor[30:] for name, tensor in whole.items()})


@pytest.mark.parametrize(("balance", "share"), [("slices", 1 / 20), ("patients", 1 / 3), ("sites", 1 / 2)])
def test_slices_patients_or_sites_are_drawn_equally_often(tmp_path, balance, share):
    listed = []
    for number, (subject, slices) in enumerate([("one", 1), ("nine", 4), ("nine", 5), ("ten", 10)]):
        np.save(tmp_path / f"{number}.npy", np.full((slices, 1, 2, 2), subject == "one", np.float16))
        listed.append(Stack(subject, f"{number}.npy", ["t1"], list(range(slices)), 1, {}, [], "AB"[number > 0]))
    feeder = Feeder({"all": Pool(tmp_path, listed, ["t1"], 0)}, 2000, 0, Processes(torch.device("cpu")), True, balance)

    feeder.load(0)

    assert feeder.batches["all"]["t1"].mean() == pytest.approx(share, abs=0.03)
