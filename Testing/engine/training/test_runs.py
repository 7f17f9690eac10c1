"""What surrounds training: a run's folder, its record, its folds, its page, and whom its model has seen."""

import html
import json
import re
import shlex
import shutil
import sys

import pytest
import safetensors.torch
import SimpleITK as sitk
import torch

import mrsynth
from mrsynth.cli import main
from mrsynth.core.errors import MRSynthError
from mrsynth.models.catalogue import find_model, fold_models
from mrsynth.models.editing import edit_card
from mrsynth.models.patients import split_in_model
from mrsynth.models.storage import load_generator
from mrsynth.synthesis.synthesizer import Synthesizer
from mrsynth.training import recipe as recipes
from mrsynth.training.loop import loop
from mrsynth.training.loop.measuring import Measurement
from mrsynth.training.record import read_record
from mrsynth.training.run import journal
from Testing.support.dataset_files import find_cases
from Testing.support.models import identity_model
from Testing.support.training_data import SMALL, write_dataset

SUBJECTS = ("Doe", "Roe & <Co>" if sys.platform != "win32" else "Roe & Co", "Poe", "Moe")
RECIPE = "pix2pix-256"
LESIONS = Measurement.lesions


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("scans"), SUBJECTS, ("t1", "t2"), shape=(4, 72, 60))


@pytest.fixture(scope="module")
def cache(dataset, tmp_path_factory):
    mrsynth.prepare(
        dataset, folder := tmp_path_factory.mktemp("cache"), source="t1", recipe=RECIPE, changes=SMALL[RECIPE]
    )
    return folder


@pytest.fixture(autouse=True)
def without_lesion_test(monkeypatch):
    monkeypatch.setattr(Measurement, "lesions", lambda _: "")


def train(data, run, changes=None, **options):
    options = {"source": "t1", "recipe": RECIPE, "iterations": 3, "device": "cpu"} | options
    return mrsynth.train(data, run, changes=SMALL[RECIPE] | (changes or {}), **options)


def page_text(path):
    """Without the pictures, whose base64 spells any short name sooner or later."""
    return re.sub(r"(base64,|sha256-)[\w+/=]+", "", path.read_text("utf-8"))


def stopping(run, step):
    return lambda _, now: (run / "stop").touch() if now.startswith(step) else None


def test_folds_leave_each_patient_out_once_share_a_cache_and_resume(dataset, tmp_path):
    run, steps = tmp_path / "run", []
    with pytest.raises(journal.Stopped):
        train(dataset, run, folds=2, progress=stopping(run, "Fold 2 of 2: Iteration 1 "))
    with pytest.raises(MRSynthError, match="fold-2 has not finished"):
        fold_models(run)
    for other in (None, 3):
        with pytest.raises(MRSynthError, match=r"other settings \(folds\)"):
            train(dataset, run, folds=other)

    assert train(dataset, run, folds=2, progress=lambda _, step: steps.append(step)) == run

    assert [step[:24] for step in steps if "Iteration" in step] == ["Fold 2 of 2: Iteration 3"]
    copies = [find_model(shutil.copy(path, tmp_path / f"{path.parent.name}.safetensors")) for path in fold_models(run)]
    for case in find_cases([dataset], "t1", "t2"):
        assert sorted(split_in_model(model, case) for model in copies) == ["test", "train"]
    assert not list(run.rglob(journal.CHECKPOINT))
    assert not any(name[:3] in page_text(page) for page in run.rglob("report.html") for name in SUBJECTS)
    assert list(run.rglob("cache.json")) == [run / "cache/cache.json"]
    assert (run / "report.html").read_text("utf-8").count("On 2 test patients") == 2
    with pytest.raises(MRSynthError, match="a model for each fold"):
        find_model(run)
    first, kept = (run / "fold-1/model.safetensors").read_bytes(), (run / "fold-2/model.safetensors").stat().st_mtime_ns
    shutil.rmtree(run / "fold-1")
    train(dataset, run, folds=2)
    assert (fold_models(run)[0].read_bytes(), fold_models(run)[1].stat().st_mtime_ns) == (first, kept)


def test_a_model_out_of_its_run_knows_its_patients_in_any_format_and_names_none(dataset, cache, tmp_path):
    model = find_model(shutil.copy(train(cache, tmp_path / "run"), tmp_path / "copy.safetensors"))
    splits, others = read_record(tmp_path / "run").subjects, tmp_path / "others"
    for number, subject in enumerate(SUBJECTS):
        (others / f"x{number}").mkdir(parents=True)
        for contrast in ("t1", "t2"):
            image = sitk.DICOMOrient(sitk.ReadImage(dataset / subject / f"{contrast}.nii.gz"), "RAS")
            sitk.WriteImage(image, others / f"x{number}/{contrast}.nrrd")
    write_dataset(others, ["z"], ("t1", "t2"), shape=(5, 72, 60))
    cases = find_cases([others], "t1", "t2")

    namesakes = find_cases([write_dataset(tmp_path / "site", SUBJECTS[:1], ("t1", "t2"), (3, 72, 60))], "t1", "t2")
    assert split_in_model(find_model(tmp_path / "run"), namesakes[0]) == ""
    assert [split_in_model(model, case) for case in cases] == [*(splits[subject] for subject in SUBJECTS), ""]
    content = model.path.read_bytes()
    assert not any(digest.encode() in content for digest in read_record(tmp_path / "run").scans)

    # The dataset asks to validate on a patient whom the first model has learnt.
    learnt = f"x{[splits[subject] for subject in SUBJECTS].index('train')}"
    for folder in list(others.iterdir()):
        shutil.copytree(
            folder, tmp_path / "split" / ("validation" if folder.name in (learnt, "z") else "train") / folder.name
        )
    child = find_model(train(tmp_path / "split", tmp_path / "child", start_from=model.path))
    assert [name for name, split in read_record(tmp_path / "child").subjects.items() if split != "train"] == ["z"]
    assert len(child.description.patients) == 2


def test_a_run_is_repeated_by_its_folder_and_by_its_recorded_command(cache, tmp_path):
    first = train(cache, tmp_path / "first", {"options.voxel_weight": 7}, seed=5)
    record = read_record(first.parent)

    again = mrsynth.train(cache, tmp_path / "again", recipe=first.parent, device="cpu")
    words = [word.replace(str(first.parent), str(tmp_path / "typed")) for word in shlex.split(record.command)]

    assert main([*words[1:], "--device=cpu"]) == 0
    assert again.read_bytes() == first.read_bytes() == (tmp_path / "typed/model.safetensors").read_bytes()
    assert record.software["mrsynth"] == mrsynth.__version__ and "torch" in record.software
    other = mrsynth.train(cache, tmp_path / "other", recipe=first.parent, seed=6, device="cpu")
    assert find_model(other).identity != find_model(first).identity


def test_a_run_resumes_with_its_own_recipe_after_the_bundled_one_has_changed(cache, tmp_path, monkeypatch):
    whole, run = train(cache, tmp_path / "whole"), tmp_path / "run"
    with pytest.raises(journal.Stopped):
        train(cache, run, progress=stopping(run, "Iteration 1 "))
    monkeypatch.setattr(recipes, "RECIPES", shutil.copytree(recipes.RECIPES, tmp_path / "recipes"))
    bundled = recipes.RECIPES / f"{RECIPE}.toml"
    bundled.write_text(bundled.read_text().replace("voxel_weight = 100.0", "voxel_weight = 1.0"))
    assert recipes.load_recipe(RECIPE).options["voxel_weight"] == 1

    assert train(cache, run).read_bytes() == whole.read_bytes()


def test_a_finished_run_is_replaced_only_on_request(cache, tmp_path):
    run = tmp_path / "run"
    edited = edit_card(train(cache, run, iterations=11), summary="Mine.").path.read_bytes()
    (run / "notes.txt").write_text("Mine too.")

    assert train(cache, run, iterations=11, overwrite=True).read_bytes() == edited
    with pytest.raises(MRSynthError, match="is also an input"):
        train(cache, run, start_from=run, overwrite=True)
    train(cache, run, overwrite=True)

    assert [path.name for path in run.glob("samples/*")] == ["000003.png"]
    assert read_record(run).settings["iterations"] == 3 and (run / "notes.txt").exists()


def test_neither_a_run_nor_a_cache_goes_among_the_users_files(dataset, tmp_path):
    table = tmp_path / "validation.csv"
    table.write_text(text := f"subject,t1,t2\nDoe,{dataset}/Doe/t1.nii.gz,{dataset}/Doe/t2.nii.gz\n")

    for overwrite in (False, True):
        with pytest.raises(MRSynthError, match="is also an input"):
            train(table, tmp_path, overwrite=overwrite)
        with pytest.raises(MRSynthError, match="is also an input"):
            mrsynth.prepare(dataset, dataset, source="t1", overwrite=overwrite)
    with pytest.raises(MRSynthError, match="already holds"):
        train(dataset, tmp_path)
    with pytest.raises(MRSynthError, match="no usable"):
        train(dataset, tmp_path / "run", source="pd", target="dwi")

    assert list(tmp_path.iterdir()) == [table] and table.read_text() == text


def test_the_page_follows_the_run_and_needs_no_other_file(cache, tmp_path):
    pages = {}

    def look(_, step):
        if step.startswith("Iteration 10 "):
            pages["running"] = (tmp_path / "report.html").read_text("utf-8")

    train(cache, tmp_path, iterations=11, progress=look)
    page = (tmp_path / "report.html").read_text("utf-8")

    assert "Iteration 10 of 11" in pages["running"] and '"refresh"' in pages["running"]
    assert "Finished after 11" in page and '"refresh"' not in page
    assert re.findall(r'(?:src|href)="(\w+)', page) == ["data", "data"]
    assert [len(points.split()) for points in re.findall('points="(.*?)"', page)] == [2, 2, 11, 11, 11]
    assert html.escape(find_model(tmp_path).description.card.accuracy) in page and "options.voxel_weight" in page
    assert not any(word in page_text(tmp_path / "report.html") for word in ("Doe", "Roe", cache.name, tmp_path.name))


def test_fine_tuning_ends_beside_its_parent(dataset, tmp_path, tmp_path_factory, monkeypatch, caplog):
    monkeypatch.setattr(Measurement, "lesions", LESIONS)
    changes = SMALL["unet"] | {"batch": 1, "validation_slices": 1, "fine_tune_rate": 0}
    caplog.set_level("INFO")

    parent = identity_model(tmp_path_factory.mktemp("parent") / "parent.safetensors", "t1", pixel_mm=3.2, size=80)
    mrsynth.train(dataset, tmp_path, start_from=parent, changes=changes, iterations=1, device="cpu")

    _, *rows = (line.rsplit(",", 2) for line in (tmp_path / "fine-tuning.csv").read_text("utf-8").splitlines())
    assert "T2 MAE on 1 validation patient" in rows[0][0] and "lesion" in rows[1][0]
    for _, before, after in rows:  # nothing was learnt
        assert float(after) == pytest.approx(float(before), rel=0.02, abs=0.1)
    assert all(
        "efore and after fine-tuning" in text for text in (caplog.text, (tmp_path / "report.html").read_text("utf-8"))
    )


def test_faded_findings_reach_the_card(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(Measurement, "lesions", LESIONS)
    parent = identity_model(tmp_path / "parent.safetensors", "t1", pixel_mm=3.2, size=80)
    changes = SMALL["unet"] | {"batch": 1, "validation_share": 0, "fine_tune_rate": 0, "options.drawn_lesions": False}
    monkeypatch.setattr(loop, "load_weights", lambda *_: None)  # random weights show no finding

    child = mrsynth.train(dataset, tmp_path / "run", start_from=parent, changes=changes, iterations=1, device="cpu")

    assert find_model(child).description.card.known_failures.startswith("Fine-tuning has faded")


def test_a_run_whose_scores_are_on_an_earlier_scale_still_keeps_its_best_weights(dataset, tmp_path):
    options = {
        "source": "t1",
        "changes": SMALL["unet"] | {"options.learning_rate": 2e-2},
        "iterations": 30,
        "device": "cpu",
    }
    whole, run = mrsynth.train(dataset, tmp_path / "whole", **options), tmp_path / "run"
    with pytest.raises(journal.Stopped):
        mrsynth.train(dataset, run, progress=stopping(run, "Iteration 11 "), **options)
    with safetensors.safe_open(run / journal.CHECKPOINT, "pt") as file:
        history = json.loads(file.metadata()["history"])
    del history["best_mae"]
    history["scores"][0]["mae"] /= 100
    tensors = safetensors.torch.load((run / journal.CHECKPOINT).read_bytes())
    safetensors.torch.save_file(tensors, run / journal.CHECKPOINT, {"history": json.dumps(history)})

    assert mrsynth.train(dataset, run, **options).read_bytes() == whole.read_bytes()
    assert "10 iterations" not in find_model(whole).description.card.summary


def test_fine_tuning_that_does_harm_keeps_the_first_weights_and_says_so(dataset, tmp_path, caplog):
    small = SMALL["unet"] | {"options.learning_rate": 2e-2}
    others = write_dataset(tmp_path / "others", "ab", ("t1", "t2"), shape=(5, 72, 60))
    parent = mrsynth.train(others, tmp_path / "first", source="t1", changes=small, iterations=30, device="cpu")
    options = {"start_from": parent, "changes": small | {"fine_tune_rate": 100}, "iterations": 3, "device": "cpu"}
    with pytest.raises(journal.Stopped):
        mrsynth.train(dataset, tmp_path / "run", progress=stopping(tmp_path / "run", "Iteration 1 "), **options)

    child = find_model(mrsynth.train(dataset, tmp_path / "run", **options))

    before, after = journal.read_rows(tmp_path / "run/validation.csv")
    assert before["iteration"] == 0 and after["mae"] > before["mae"]
    torch.testing.assert_close(load_generator(child).state_dict(), load_generator(find_model(parent)).state_dict())
    for text in (caplog.text, child.description.card.known_failures, page_text(tmp_path / "run/report.html")):
        assert f"made validation worse or no better: the MAE was {before['mae']:.2f}" in text
    assert "unchanged weights" in child.description.card.summary


@pytest.mark.parametrize(("drawn", "words"), [(True, "Invented lesions were"), (False, "No lesions were")])
def test_the_card_says_whether_lesions_were_drawn(dataset, tmp_path, drawn, words):
    changes = SMALL["unet"] | ({} if drawn else {"options.drawn_lesions": False})

    model = mrsynth.train(dataset, tmp_path, source="t1", changes=changes, iterations=1, device="cpu")

    assert words in find_model(model).description.card.training_data


def test_a_shared_copy_knows_no_patient(dataset, cache, tmp_path):
    model, copy = find_model(train(cache, tmp_path / "run")), tmp_path / "copy.safetensors"
    before = model.path.read_bytes()

    assert [main(["models", str(model.path), "--share", str(copy), "--terms", "Ours."]) for _ in range(2)] == [0, 1]

    shared, (seen,) = find_model(copy), model.description.patients
    assert not any(word.encode() in copy.read_bytes() for word in (seen.salt, *seen.digests["train"]))
    assert {split_in_model(shared, case) for case in find_cases([dataset], "t1", "t2")} == {""}
    assert (shared.identity, shared.description.card.terms) == (model.identity, "Ours.")
    assert load_generator(shared) and model.path.read_bytes() == before


def test_a_run_may_take_the_name_of_the_model_that_it_starts_from(dataset, tmp_path, user_models, monkeypatch):
    parent = find_model(identity_model(user_models / "own.safetensors", "t1", pixel_mm=7.0, size=32))
    monkeypatch.chdir(tmp_path)
    options = {"start_from": "own", "changes": SMALL["unet"], "iterations": 3, "device": "cpu"}
    with pytest.raises(journal.Stopped):
        mrsynth.train(dataset, "own", progress=stopping(tmp_path / "own", "Iteration 1 "), **options)

    assert parent.identity in find_model(mrsynth.train(dataset, "own", **options)).description.card.summary


def test_a_notebook_shows_the_progress(cache, tmp_path, monkeypatch, capsys):
    train(cache, tmp_path / "script")
    assert not capsys.readouterr().out
    monkeypatch.setitem(sys.modules, "ipykernel", sys)

    train(cache, tmp_path / "notebook")

    shown = capsys.readouterr().out
    assert "Iteration 1 of 3" in shown and "100% Finished" in shown


def test_a_runs_mae_is_on_the_scale_of_evaluate(tmp_path):
    data = write_dataset(tmp_path / "data", "abc", ("t1", "t2"))
    parent = identity_model(tmp_path / "parent.safetensors", "t1", pixel_mm=3.2, size=80)
    changes = SMALL["unet"] | {"fine_tune_rate": 0, "batch": 1}

    model = mrsynth.train(data, tmp_path / "run", start_from=parent, changes=changes, iterations=1, device="cpu")

    (subject,) = (name for name, split in read_record(tmp_path / "run").subjects.items() if split == "validation")
    synthetic = Synthesizer(model, "cpu")(sitk.ReadImage(data / subject / "t1.nii.gz")).image
    scores = mrsynth.evaluate(synthetic, data / subject / "t2.nii.gz", alignment="aligned", force=True)
    assert journal.read_rows(tmp_path / "run/validation.csv")[0]["mae"] == pytest.approx(
        scores.figures["head"].mae, rel=0.15
    )


def test_tensorboard_gets_the_curves_and_samples(cache, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    with pytest.raises(journal.Stopped):
        train(cache, tmp_path, progress=stopping(tmp_path, "Iteration 1 "))

    train(cache, tmp_path, tensorboard=True)

    written = events.EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    losses = [row["voxel"] for row in journal.read_rows(tmp_path / "losses.csv")]
    assert [event.value for event in written.Scalars("loss/voxel")] == pytest.approx(losses)
    assert [event.step for event in written.Scalars("validation/mae") + written.Images("samples")] == [3, 3]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tensorboard": True}, "pip install tensorboard"),
        ({"seed": "1"}, "`seed` must be a whole number"),
        ({"folds": 1}, "2 or more folds"),
        ({"folds": 5}, "5 folds and 4 such patients"),
        ({"changes": {"registration": "elastic"}}, "one of rigid, affine-brain, none, not 'elastic'"),
        ({"changes": {"slices.ct_target_scale": "hu"}}, "one of ct-window, ct-hu"),
        ({"target": "t2+flair"}, "use the unet recipe"),
    ],
)
def test_a_wrong_argument_is_named_with_what_is_right(cache, tmp_path, monkeypatch, options, cause):
    monkeypatch.setitem(sys.modules, "tensorboard", None)

    with pytest.raises(MRSynthError, match=cause):
        train(cache, tmp_path, **options)

    assert not (tmp_path / "run.json").exists()
