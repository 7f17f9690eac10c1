"""Whole runs on phantoms."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from itertools import product

import numpy as np
import pytest
import safetensors.torch
import SimpleITK as sitk
import torch

import mrsynth
from mrsynth.cli import main
from mrsynth.core.errors import MRSynthError
from mrsynth.models.catalogue import find_model
from mrsynth.models.patients import split_in_model
from mrsynth.outputs import atomic, claimed_folder
from mrsynth.synthesis.synthesizer import Synthesizer
from mrsynth.testing.phantom import TISSUES
from mrsynth.training.data.batches import Feeder
from mrsynth.training.loop.measuring import Measurement
from mrsynth.training.record import read_record
from mrsynth.training.run import journal
from mrsynth.training.simulation.levels import LEVELS
from Testing.support.dataset_files import find_cases
from Testing.support.held_files import held_open
from Testing.support.label_phantom import label_phantom
from Testing.support.models import identity_model, phantom_image
from Testing.support.training_data import SMALL, small_arguments, write_dataset

SUBJECTS = ("Doe_Jane", "Roe_Rick", "ID4711", "ID4712")
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1"}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("Clinic é"), SUBJECTS)


@pytest.fixture(scope="module")
def cache(dataset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    mrsynth.prepare(dataset, folder, recipe="mrgan", changes=SMALL["mrgan"])
    return folder


@pytest.fixture
def quick(monkeypatch):
    """For tests that do not read the card."""
    monkeypatch.setattr(Measurement, "lesions", lambda _: "")


@pytest.fixture(autouse=True)
def one_thread():
    """Tiny networks gain nothing from threads, and sums depend on their number."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def train(data, run, recipe="mrgan-paired", changes=None, iterations=2, **options):
    settings = {"recipe": recipe, "changes": SMALL[recipe] | (changes or {}), "iterations": iterations}
    return mrsynth.train(data, run, device="cpu", mixed_precision=False, **settings, **options)


def command(data, run, recipe, iterations, **changes):
    return [
        "train",
        str(data),
        "-o",
        str(run),
        f"--iterations={iterations}",
        "--float32",
        *small_arguments(recipe, **changes),
    ]


def checkpoint(run):
    return safetensors.torch.load_file(run / "checkpoint.safetensors")


def with_cyst(contrast, seed):
    """The phantom with a cyst that even coarse slices show, elsewhere for each seed; its core; and white matter."""
    image = phantom_image(contrast, (8, 72, 60), (8.0, 3.2, 3.2), seed)
    rows, columns = (np.indices((72, 60)).T - (35.5, 29.5)).T * 3.2
    turn = 2.4 * seed
    cyst, opposite = (np.hypot(rows - side * 38 * np.cos(turn), columns - side * 28 * np.sin(turn)) for side in (1, -1))
    voxels = sitk.GetArrayFromImage(image)
    voxels[:, cyst < 24] = TISSUES["fluid"][contrast]
    changed = sitk.GetImageFromArray(voxels)
    changed.CopyInformation(image)
    white = np.abs(sitk.GetArrayFromImage(phantom_image("t2", (8, 72, 60), (8.0, 3.2, 3.2), seed)) - 370) < 30
    return changed, np.broadcast_to(cyst < 12, voxels.shape), white & (opposite < 20)


@pytest.fixture(scope="module")
def cysts(tmp_path_factory):
    root = tmp_path_factory.mktemp("cysts")
    for seed, contrast in product(range(6), ("ct", "t1", "t2")):
        sitk.WriteImage(with_cyst(contrast, seed)[0], root / f"s{seed}_{contrast}.nrrd")
    return root


@pytest.mark.parametrize(
    ("recipe", "source", "target", "iterations"),
    [
        ("unet", "t1", "t2", 60),
        ("unet-simulated-ct", "ct", "t2", 220),
        ("mrgan", "t1", "t2", 140),
        ("mrgan-paired", "ct", "t2", 120),
        ("pix2pix-256", "t2", "t1", 200),
        ("pix2pix-512", "t1", "t2", 200),
    ],
)
def test_each_recipe_learns_the_contrast_of_fluid(quick, cysts, tmp_path, recipe, source, target, iterations):
    """An even grey scores 0 and the target 1. A copy of the source scores below 0."""
    faster = {"options.learning_rate": {"unet": 2e-2, "unet-simulated-ct": 1e-2}.get(recipe, 5e-3)}
    model = train(cysts, tmp_path, recipe, faster, iterations, source=source, target=target)
    unseen, fluid, white = with_cyst(source, seed=9)
    synthetic = sitk.GetArrayFromImage(Synthesizer(model, "cpu")(unseen).image)
    true_ratio = TISSUES["fluid"][target] / TISSUES["white"][target]
    assert 0.5 < np.log(synthetic[fluid].mean() / synthetic[white].mean()) / np.log(true_ratio) < 1.5


def test_unpaired_training_learns_the_heads_shape_and_level(quick, cache, tmp_path):
    """Whether fluid comes out bright or dark is chance at this size: without pairs, little says which is right."""
    model = train(cache, tmp_path, "mrgan-unpaired", {"options.learning_rate": 5e-3}, 120)
    error, even_grey = map(float, re.findall(r"\d+\.\d", find_model(model).description.card.accuracy)[:2])
    assert error < 0.95 * even_grey


def test_what_a_run_leaves(dataset, tmp_path, capsys):
    run = tmp_path / "Run for Doe_Jane"
    assert main(command(dataset, run, "mrgan", 25)) == 0
    assert capsys.readouterr().out == f"{run / 'model.safetensors'}\n"
    losses, scores = journal.read_rows(run / "losses.csv"), journal.read_rows(run / "validation.csv")
    assert (len(losses), len(losses[0]), [row["iteration"] for row in scores]) == (25, 15, [10, 20, 25])
    assert len(list(run.glob("samples/*.png"))) == 3
    model, reverse = (find_model(run / name).description for name in ("model.safetensors", "reverse.safetensors"))
    best = min(scores, key=lambda row: row["mae"])
    assert f"{best['iteration']:.0f} iterations" in model.card.summary
    assert f"MAE {best['mae']:.1f}" in model.card.accuracy
    assert "Inserted spheres" in model.card.lesions and "of 1 real scans" in model.card.lesions
    assert "No lesions were drawn" in model.card.training_data
    assert model.has_reverse and model.statistics["size_mm"][0] == pytest.approx(170, abs=20)
    assert reverse.direction == "T2 to CT" and "not Hounsfield" in reverse.card.summary
    ct = Synthesizer(run / "reverse.safetensors", "cpu")(phantom_image("t2")).image
    assert 0 < sitk.GetArrayViewFromImage(ct).max() < 120
    for path in run.glob("[mr]*.safetensors"):
        assert not any(word.encode() in path.read_bytes() for word in (*SUBJECTS, "Clinic", tmp_path.name))
    splits = [split_in_model(find_model(run), case) for case in find_cases([dataset], "ct", "t2")]
    assert sorted(splits) == ["train", "train", "train", "validation"]
    assert [case.split for case in find_cases([run / "manifest.csv"], "ct", "t2")] == splits
    renamed = shutil.copytree(dataset / SUBJECTS[0], tmp_path / "renamed")
    assert split_in_model(find_model(run), find_cases([renamed], "ct", "t2")[0]) == splits[0]


KILLED_AFTER_TEN = """
import os, signal, sys
from mrsynth.cli import main
from mrsynth.training.data.batches import Feeder
load = Feeder.load
Feeder.load = lambda self, done: os.kill(os.getpid(), getattr(signal, "SIGKILL", 9)) if done == 13 else load(self, done)
main(sys.argv[1:])
"""


@pytest.mark.parametrize(("recipe", "changes"), [("mrgan", {"options.pool_size": 4}), ("unet", {})])
def test_a_killed_run_resumes_bit_for_bit(quick, cache, tmp_path, recipe, changes):
    whole, broken = (command(cache, tmp_path / name, recipe, 20, **changes) for name in ("whole", "broken"))
    assert main(whole) == 0
    assert subprocess.run([sys.executable, "-c", KILLED_AFTER_TEN, *broken], env=ONE_THREAD).returncode != 0
    assert len(journal.read_rows(tmp_path / "broken/losses.csv")) == 13
    assert main(broken) == 0
    for name in ("checkpoint.safetensors", "model.safetensors", "losses.csv", "validation.csv"):
        assert (tmp_path / "whole" / name).read_bytes() == (tmp_path / "broken" / name).read_bytes(), name


def test_a_stopped_run_resumes_where_it_was(quick, cache, tmp_path):
    def stop_at_three(share, step):
        if step.startswith("Iteration 2 "):
            (tmp_path / "broken/stop").touch()

    whole = train(cache, tmp_path / "whole", "pix2pix-256", iterations=6)
    with pytest.raises(journal.Stopped):
        train(cache, tmp_path / "broken", "pix2pix-256", iterations=6, progress=stop_at_three)
    steps = []
    resumed = train(
        cache, tmp_path / "broken", "pix2pix-256", iterations=6, progress=lambda _, step: steps.append(step)
    )
    assert steps[0].startswith("Iteration 4 of 6, 0:")
    assert resumed.read_bytes() == whole.read_bytes()


def test_files_that_other_programs_have_open_do_not_end_or_change_a_run(quick, cache, tmp_path, monkeypatch, caplog):
    def hold(share, step):
        if step.startswith("Iteration 10 "):
            for name in (journal.CHECKPOINT, journal.LOSSES, journal.SCORES, journal.STATUS, journal.PAGE):
                to_the_end.enter_context(held_open(tmp_path / "held" / name))
            for_a_while.enter_context(held_open(tmp_path / "held/model.safetensors"))

    monkeypatch.setattr(atomic, "RENAME_PAUSES", (0,))
    monkeypatch.setattr(time, "sleep", lambda _: "The run waits" in caplog.text and for_a_while.close())
    with ExitStack() as to_the_end, ExitStack() as for_a_while:
        model = train(cache, tmp_path / "held", "pix2pix-256", iterations=12, progress=hold)
    assert "checkpoint.safetensors: another program has it open" in caplog.text
    assert "The run waits" in caplog.text
    assert model.read_bytes() == train(cache, tmp_path / "free", "pix2pix-256", iterations=12).read_bytes()


@pytest.mark.skipif(sys.platform == "win32", reason="torchrun needs libuv, which PyTorch for Windows lacks")
def test_two_processes_match_one_at_twice_the_batch(quick, cache, tmp_path):
    # One iteration has all eight updates. Over more, a GAN magnifies the rounding of sums taken in another order.
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    two = [*torchrun, "--nproc-per-node=2", "-m", "mrsynth", *command(cache, tmp_path / "two", "mrgan", 1)]
    subprocess.run(two, env=ONE_THREAD, check=True, timeout=600)  # which fails unless both end with equal weights
    assert main(command(cache, tmp_path / "one", "mrgan", 1, batch=2)) == 0
    assert main(command(cache, tmp_path / "half", "mrgan", 1)) == 0
    one, two, half = (
        torch.cat(
            [
                tensor.flatten()
                for name, tensor in sorted(checkpoint(tmp_path / run).items())
                if name.endswith(".weight")
            ]
        )
        for run in ("one", "two", "half")
    )
    assert (one - two).abs().mean() < 0.01 * (one - half).abs().mean()


def test_a_nan_stops_the_run_and_keeps_the_last_good_state(quick, cache, tmp_path, monkeypatch):
    load = Feeder.load

    def spoil(feeder, done):
        load(feeder, done)
        if done == 19:
            feeder.batches["paired"]["ct"].fill_(float("nan"))

    with monkeypatch.context() as patch, pytest.raises(MRSynthError, match=r"NaN by iteration 20. .* iteration 10 "):
        patch.setattr(Feeder, "load", spoil)
        train(cache, tmp_path, iterations=30)
    assert all(tensor.isfinite().all() for tensor in checkpoint(tmp_path).values())
    assert "has not finished" in find_model(tmp_path).description.card.accuracy
    train(cache, tmp_path, iterations=30)
    assert [row["iteration"] for row in journal.read_rows(tmp_path / "losses.csv")] == list(range(1, 31))


def test_an_old_run_refuses_changes(quick, dataset, tmp_path):
    data, run = shutil.copytree(dataset, tmp_path / "data"), tmp_path / "run"
    model = train(data, run).read_bytes()
    for options, cause in [
        ({"seed": 1}, "seed"),
        ({"iterations": 3}, "iterations"),
        ({"changes": {"batch": 2}}, "batch"),
    ]:
        with pytest.raises(MRSynthError, match=rf"other settings \({cause}\)"):
            train(data, run, **options)
    assert train(dataset, run).read_bytes() == model  # the same scans in another place
    table = (run / "manifest.csv").read_bytes()
    shutil.copyfile(data / SUBJECTS[0] / "t2.nii.gz", data / SUBJECTS[1] / "t2.nii.gz")
    with pytest.raises(MRSynthError, match="another dataset"):
        train(data, run)
    assert (run / "manifest.csv").read_bytes() == table
    with claimed_folder(run, journal.RUN), pytest.raises(MRSynthError, match="Another process"):
        train(dataset, run)
    broken = shutil.copytree(run, tmp_path / "broken", ignore=shutil.ignore_patterns("model.*"))
    (broken / "checkpoint.safetensors").write_bytes(b"cut short")
    with pytest.raises(MRSynthError, match="damaged"):
        train(dataset, broken)
    (run / "run.json").write_text(json.dumps({"format": 5}))
    with pytest.raises(MRSynthError, match="newer"):
        train(dataset, run)
    (run / "run.json").unlink()
    with pytest.raises(MRSynthError, match="already holds"):
        train(dataset, run)
    assert (run / "model.safetensors").read_bytes() == model


@pytest.mark.parametrize("first", ["unet", "mrgan", "pix2pix-256"])
def test_fine_tuning_any_model(quick, cache, tmp_path, first):
    parent = find_model(train(cache, tmp_path / "first", first, {"validation_share": 0}))
    child = find_model(train(cache, tmp_path / "second", "unet", {"slices.size": 64}, start_from=parent.path))
    for kept in ("architecture", "preprocessing"):
        assert getattr(child.description, kept) == getattr(parent.description, kept)
    before, after = (safetensors.torch.load(model.path.read_bytes()) for model in (parent, child))
    assert 0 < max((after[name] - before[name]).abs().max() for name in after if name.endswith("weight")) < 0.01
    assert parent.identity in child.description.card.summary
    assert set(read_record(tmp_path / "second").subjects.values()) == {"train"}  # the first model has seen them all


def test_several_sources_and_targets_train_and_a_child_keeps_the_targets_that_it_asks_for(quick, tmp_path):
    data = write_dataset(tmp_path / "data", "abc", ("ct", "t1", "t2", "flair"))
    parent = find_model(train(data, tmp_path / "run", "unet", source="t1+t2", target="flair+ct"))
    frozen = {"fine_tune_rate": 0}
    child = find_model(train(data, tmp_path / "child", "unet", frozen, target="ct", start_from=parent.path))

    assert (parent.description.direction, child.description.direction) == ("T1 + T2 to FLAIR + CT", "T1 + T2 to CT")
    (scores,) = journal.read_rows(tmp_path / "run/validation.csv")
    assert scores["mae"] == pytest.approx((scores["mae_flair"] + scores["mae_ct_hu"]) / 2)
    assert re.search(r"FLAIR on 1 validation patient.* CT on 1 .*MAE [\d.]+ HU", parent.description.card.accuracy)
    t1, t2 = phantom_image("t1"), phantom_image("t2")
    before, after = (
        sitk.GetArrayFromImage(Synthesizer(model, "cpu", target="ct")(t1, {"t2": t2}, registration="none").image)
        for model in (parent, child)
    )
    np.testing.assert_allclose(after, before, atol=0.1)


def test_simulation_takes_label_maps_and_validates_on_real_ct_where_there_is_any(quick, tmp_path, monkeypatch):
    monkeypatch.setitem(LEVELS, "labels.thicknesses", (5,))
    contrasts, data = ("t1", "t2", "flair"), tmp_path / "data"
    write_dataset(data / "train", "a", contrasts)
    labels, spacing = label_phantom()
    (image := sitk.GetImageFromArray(labels)).SetSpacing(spacing[::-1])
    (data / "train/d").mkdir()
    sitk.WriteImage(sitk.DICOMOrient(image, "RIA"), data / "train/d/labels.nii.gz")
    write_dataset(data / "validation", "e", ("ct", "t1"), shape=(9, 72, 60))
    write_dataset(data / "validation", "b", contrasts, shape=(8, 72, 60))
    sitk.WriteImage(image > 0, data / "train/a/labels.nii.gz")  # a mere mask, which must not cost the case its scans

    card = find_model(train(data, tmp_path / "run", "unet-simulated-ct", target="t2+t1+flair")).description.card

    assert re.match(r"\d+ paired slices of 1 patient; \d+ label-map slices of 1 patient", card.training_data)
    scored = re.findall(r"(\w+) on 1 validation patient[^:]*?(simulated)?(?: CT)?:", card.accuracy)
    assert scored == [("T2", "simulated"), ("T1", ""), ("FLAIR", "simulated")]


def test_runs_that_cannot_work_are_refused(dataset, tmp_path):
    with pytest.raises(MRSynthError, match="cannot learn t1 to t2"):
        train(dataset, tmp_path / "a", "unet", source="t1", start_from=identity_model(tmp_path / "ct.safetensors"))
    with pytest.raises(MRSynthError, match="use the unet recipe"):
        train(dataset, tmp_path / "a", start_from=tmp_path / "ct.safetensors")
    with pytest.raises(MRSynthError, match="from ct to t2"):
        train(dataset, tmp_path / "a", "unet-simulated-ct", source="t1")
    with pytest.raises(MRSynthError, match="does not exist"):
        train(tmp_path / "nowhere", tmp_path / "a")
    assert not (tmp_path / "a").exists()
    lone = write_dataset(write_dataset(tmp_path / "lone", "a", ["ct"]), "b", ["t2"])
    with pytest.raises(MRSynthError, match="needs a patient in the train split") as refusal:
        train(lone, tmp_path / "a", "mrgan")
    assert refusal.value.hint.value == "mrgan-unpaired"
    assert "no paired patient" in find_model(train(lone, tmp_path / "a", "mrgan-unpaired")).description.card.accuracy


def test_a_cache_trains_without_imaging_libraries(cache, tmp_path):
    mrsynth.prepare(cache, cache, changes=SMALL["unet"])
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['SimpleITK', 'scipy', 'skimage', 'pydicom', 'PIL',"
        "'nibabel'])); from mrsynth.cli import main; sys.exit(main(sys.argv[1:]))"
    )
    moved = shutil.copytree(cache, tmp_path / "moved")
    subprocess.run([sys.executable, "-c", script, *command(moved, tmp_path / "run", "unet", 2)], check=True)
    assert "no imaging libraries" in find_model(tmp_path / "run").description.card.lesions
