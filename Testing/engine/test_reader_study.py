import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk

from mrsynth.errors import MRSynthError
from mrsynth.evaluation.blinding import StudyCase, dataset_cases, prepare_study
from mrsynth.evaluation.study import ACQUIRED, DETECTION, RATING, SYNTHETIC, Study, wilson_interval
from mrsynth.preprocessing.head import head_mask
from mrsynth.volumes.files import write_volume
from mrsynth.volumes.provenance import Provenance, mark_synthetic
from Testing.models import identity_model, phantom_image


@pytest.fixture(scope="module")
def case():
    """The acquired scan differs from the synthetic ones only in what blinding must hide."""
    ct = phantom_image("ct")
    fine = sitk.Cast(phantom_image("t2", (24, 256, 224), (6.0, 0.9, 0.9)), sitk.sitkFloat32)
    synthetic = sitk.Mask(sitk.BinShrink(fine, (2, 2, 1)), head_mask(ct, "ct"))
    models = {"first": synthetic * 3, "second": synthetic * 0.01}
    for name, image in models.items():
        mark_synthetic(image, Provenance(name, "0", "t2"))
    return StudyCase(ct, fine, models, "aligned")


@pytest.fixture(scope="module")
def prepared(case, tmp_path_factory):
    return prepare_study([case], tmp_path_factory.mktemp("study"), seed=3, detections=12, ratings=4).folder


@pytest.fixture
def folder(prepared, tmp_path):
    return shutil.copytree(prepared, tmp_path / "study")


def key(folder):
    return json.loads((folder / "key.json").read_text())["trials"]


def take(study, wrong=0, stop=None):
    trials = []
    while (trial := study.current()) and len(trials) != stop:
        is_acquired = (key(study.folder)[trial.number - 1]["model"] is None) != (trial.number <= wrong)
        rating = {"overall": trial.number - 10, "caudate": None}
        study.answer(trial, rating if trial.kind == RATING else ACQUIRED if is_acquired else SYNTHETIC)
        trials.append(trial)
    return trials


def test_trials_are_balanced_seeded_and_never_repeat_a_slice(case, folder, tmp_path):
    shown = key(folder)
    assert [[trial["model"] for trial in shown[:12]].count(name) for name in (None, "first", "second")] == [6, 3, 3]
    assert len({trial["height_mm"] for trial in shown[:12]}) == 12
    assert [trial.kind for trial in take(Study(folder))] == [DETECTION] * 12 + [RATING] * 4
    for seed in (3, 4):
        again = prepare_study([case], tmp_path / str(seed), seed=seed, detections=12, ratings=4)
        assert (key(again.folder) == shown) == (seed == 3)


def test_names_window_background_and_resolution_give_nothing_away(folder):
    trials = take(Study(folder))
    assert len({(tuple(one.images), one.images["unknown"].shape, one.pixel_mm) for one in trials[:12]}) == 1
    assert len({path.stat().st_size for path in sorted(folder.glob("*.npy"))[:12]}) == 1
    assert not any(name in (folder / "study.json").read_text() for name in ("first", "second", "acquired"))
    for trial in trials[12:]:
        real, made = (trial.images[name].astype(float) for name in (ACQUIRED, SYNTHETIC))
        assert not real[:8].any() and not made[:8].any()
        assert np.mean((real > 0) != (made > 0)) < 0.005
        assert np.median(real[real > 0]) == pytest.approx(np.median(made[made > 0]), abs=2)
        assert np.abs(np.diff(real)).mean() == pytest.approx(np.abs(np.diff(made)).mean(), rel=0.1)


def test_answers_are_saved_at_once_and_the_study_resumes(folder):
    first = take(Study(folder, "Dr A/B"), stop=5)[0]
    resumed = Study(folder, " dr  a/b")
    assert (resumed.answered, resumed.current().number, Study(folder, "other").answered) == (5, 6, 0)
    assert resumed.summary()[1] == []
    with pytest.raises(MRSynthError, match="not the next one"):
        resumed.answer(first, ACQUIRED)


def test_the_summary_gives_accuracy_with_its_interval_and_ratings(folder):
    take(Study(folder, "a"), wrong=3)
    take(Study(folder, "b"))
    rows = {tuple(row[:3]): row[3:] for row in Study(folder).summary()[1]}
    assert rows["a", "all", "accuracy"][:4] == pytest.approx([12, 0.75, 0.4677, 0.9111], abs=1e-4)
    assert rows["all readers", "all", "accuracy"][:2] == [24, 21 / 24]
    scores = [number - 10 for number, trial in enumerate(key(folder), 1) if number > 12 and trial["model"] == "first"]
    assert rows["b", "first", "overall"][:2] == [2, np.mean(scores)]
    assert ("b", "first", "caudate") not in rows
    assert wilson_interval(0, 10) == pytest.approx((0, 0.2775), abs=1e-4)


def test_wrong_answers_are_not_saved(folder):
    study = Study(folder)
    with pytest.raises(MRSynthError, match="The answer is"):
        study.answer(study.current(), "maybe")
    take(study, stop=12)
    for rating in ({"overall": 11}, {"caudate": 5}, {"overall": 5, "nose": 5}, {"overall": 2.5}, ACQUIRED):
        with pytest.raises(MRSynthError, match="from 1 to 10"):
            study.answer(study.current(), rating)
    assert study.answered == 12


def test_a_study_is_never_overwritten_or_misread(case, folder):
    with pytest.raises(MRSynthError, match="not empty"):
        prepare_study([case], folder)
    take(Study(folder), stop=1)
    next(folder.glob("answers-*")).write_text("{")
    with pytest.raises(MRSynthError, match="damaged"):
        Study(folder).current()
    (folder / "study.json").write_text('{"format": 2}')
    with pytest.raises(MRSynthError, match="newer"):
        Study(folder)


def test_a_dataset_makes_a_study_of_the_slices_that_it_has(tmp_path):
    for contrast in ("ct", "t2"):
        write_volume(phantom_image(contrast), tmp_path / "data" / "one" / f"{contrast}.nrrd")
    cases = dataset_cases([tmp_path / "data"], [identity_model(tmp_path / "same.safetensors")])
    study = prepare_study(cases, tmp_path / "study", detections=100, ratings=0)
    assert 10 < len(study) <= 24
    assert {trial["model"] for trial in key(study.folder)} == {None, "same"}


def test_taking_a_study_needs_only_numpy():
    code = "import sys, mrsynth.evaluation.study; assert not {'SimpleITK', 'scipy', 'torch', 'PIL'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
