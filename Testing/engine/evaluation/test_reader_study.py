import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit

from mrsynth.calibration import calibrate
from mrsynth.core.errors import MRSynthError
from mrsynth.evaluation.blinding import StudyCase, dataset_cases, prepare_study
from mrsynth.evaluation.study import ACQUIRED, DETECTION, RATING, SYNTHETIC, Study, key_path
from mrsynth.evaluation.study.intervals import Answer, accuracy_interval, rating_interval
from mrsynth.volumes.files import write_volume
from mrsynth.volumes.provenance import Provenance, mark_synthetic
from Testing.support.models import identity_model, phantom_image

RELEASED = Path(__file__).parents[2] / "released"


@pytest.fixture(scope="module")
def case():
    """The acquired scan differs from the synthetic ones only in what blinding must hide."""
    ct = phantom_image("ct")
    fine = sitk.Cast(phantom_image("t2", (24, 256, 224), (6.0, 0.9, 0.9)), sitk.sitkFloat32)
    synthetic = sitk.Mask(sitk.BinShrink(fine, (2, 2, 1)), calibrate(ct).head_mask())
    models = {"first": synthetic * 3, "second": synthetic * 0.01}
    for name, image in models.items():
        mark_synthetic(image, Provenance(name, "0", "t2"))
    return StudyCase(ct, fine, models, "aligned")


@pytest.fixture(scope="module")
def prepared(case, tmp_path_factory):
    return prepare_study([case], tmp_path_factory.mktemp("study"), seed=3, detections=12, ratings=4).folder


@pytest.fixture
def folder(prepared, tmp_path):
    shutil.copy(key_path(prepared), tmp_path / "study-key.json")
    return shutil.copytree(prepared, tmp_path / "study")


def key(folder):
    return json.loads(key_path(folder).read_text())["trials"]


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
    take(Study(folder), stop=1)
    with pytest.raises(MRSynthError, match="Choose another output"):
        prepare_study([case], folder)
    next(folder.glob("answers-*")).write_text("{")
    with pytest.raises(MRSynthError, match="damaged"):
        Study(folder).current()
    (folder / "study.json").write_text('{"format": 2}')
    with pytest.raises(MRSynthError, match="newer"):
        Study(folder)


@pytest.fixture(scope="module")
def small_case():
    ct, t2 = (phantom_image(contrast, (12, 64, 56), (12.0, 3.6, 3.6)) for contrast in ("ct", "t2"))
    synthetic = t2 * 2
    mark_synthetic(synthetic, Provenance("first", "0", "t2"))
    return StudyCase(ct, t2, {"first": synthetic}, "aligned")


def test_a_new_study_keeps_the_chosen_folder_and_what_else_is_in_it(small_case, tmp_path):
    tmp_path.chmod(0o2770)
    (tmp_path / "instructions.txt").write_text("Read on")
    before = tmp_path.stat()
    study = prepare_study([small_case], tmp_path, detections=4, ratings=0)
    old_trial = study.current()
    assert len(prepare_study([small_case], tmp_path, seed=1, detections=2, ratings=0, overwrite=True)) == 2
    with pytest.raises(MRSynthError, match="another study"):
        study.answer(old_trial, ACQUIRED)
    take(Study(tmp_path))
    assert prepare_study([small_case], tmp_path, detections=1, ratings=0, overwrite=True).answered == 0
    assert (tmp_path.stat().st_ino, tmp_path.stat().st_mode) == (before.st_ino, before.st_mode)
    assert {path.name for path in tmp_path.iterdir()} == {
        "instructions.txt",
        "study.json",
        "trial-0001.npy",
    }


def test_a_ct_in_hounsfield_units_and_one_in_the_brain_window_look_alike(small_case, tmp_path):
    windowed = sitk.Clamp(sitk.Cast(small_case.source, sitk.sitkFloat32), lowerBound=0, upperBound=80)
    mark_synthetic(windowed, Provenance("first", "0", "ct"))
    case = StudyCase(small_case.acquired, small_case.source, {"first": windowed}, "aligned")
    images = prepare_study([case], tmp_path, detections=0, ratings=1).current().images
    assert np.abs(images[ACQUIRED].astype(int) - images[SYNTHETIC]).max() <= 1
    assert np.median(images[ACQUIRED][images[ACQUIRED] > 0]) == pytest.approx(33 / 80 * 255, abs=20)


def test_the_visits_of_one_person_are_one_patient(small_case, tmp_path):
    cases = [replace(small_case, patient=name) for name in ("anna", "", "anna")]
    prepare_study(cases, tmp_path, detections=100, ratings=0)
    assert {(trial["case"], trial["patient"]) for trial in key(tmp_path)} == {(1, 1), (2, 2), (3, 1)}
    assert "anna" not in key_path(tmp_path).read_text()


def test_the_readers_folder_holds_no_key_and_another_studys_key_is_refused(small_case, folder, tmp_path):
    other = prepare_study([small_case], tmp_path / "other", key=tmp_path / "safe" / "key.json", detections=2, ratings=0)
    assert (other.has_key, Study(other.folder).has_key) == (True, False)
    assert not any("model" in path.read_text() for path in other.folder.glob("*.json"))
    readers = Study(other.folder)
    while trial := readers.current():
        readers.answer(trial, ACQUIRED)
    assert other.summary()[1][0][:5] == ["reader 1", "all", "accuracy", 2, 0.5]
    for study, cause in ((readers, "needs the study's key"), (Study(folder, key=other.key), "another study")):
        with pytest.raises(MRSynthError, match=cause):
            study.summary()


def test_a_study_of_release_0_3_0_goes_on_with_its_key_inside(tmp_path):
    study = Study(shutil.copytree(RELEASED / "0.3.0" / "study", tmp_path / "study"), "B")
    assert study.current().number == 3
    assert study.summary()[1][0][:5] == ["A", "all", "accuracy", 4, 0.5]


def test_a_name_in_any_unicode_form_is_one_reader(folder):
    for spelling in ("Dr M\u00fcller", "DR MU\u0308LLER", "\uff24\uff52\u3000M\u00fcller", "\ufeffDr\u00a0M\u00fcller"):
        take(Study(folder, spelling), stop=3)
    assert {row[0] for row in Study(folder).summary()[1]} == {"\ufeffDr M\u00fcller"}
    assert (Study(folder, "dr m\u00fcller").answered, Study(folder, "Dr Muller").answered) == (12, 0)


def test_a_study_of_release_0_2_0_goes_on(tmp_path):
    folder = shutil.copytree(RELEASED / "0.2.0" / "study", tmp_path / "study")
    study = Study(folder, "Dr M\u00fcller")  # who began with a separate diaeresis, and said "acquired" twice
    assert (len(study), study.answered, Study(folder, "Rossi").current()) == (5, 2, None)
    for answer in (SYNTHETIC, ACQUIRED, {"overall": 9}):
        study.answer(study.current(), answer)
    assert len(list(folder.glob("answers-*"))) == 2
    assert {(row[0], row[2]): row[3:5] for row in study.summary()[1] if row[1] == "all" or row[2] == "overall"} == {
        ("Dr M\u00fcller", "accuracy"): [4, 0.75],
        ("Dr M\u00fcller", "overall"): [1, 9],
        ("Rossi", "accuracy"): [4, 0.5],
        ("Rossi", "overall"): [1, 7],
        ("all readers", "accuracy"): [8, 0.625],
        ("all readers", "overall"): [2, 8],
    }


def answers_of(values):
    """From an array by patient, slice and reader."""
    return [Answer(value, patient, reader) for (patient, _, reader), value in np.ndenumerate(values)]


def test_the_intervals_equal_the_textbooks_where_those_apply():
    for right in (0, 7):
        wilson = stats.binomtest(right, 10).proportion_ci(method="wilson")
        assert accuracy_interval(answers_of(np.arange(10).reshape(1, 10, 1) < right)) == pytest.approx(wilson)
    draw = np.random.default_rng(0)
    ratings = draw.normal(5, 1, (8, 1, 1)) + draw.normal(0, 1, (1, 1, 6)) + draw.normal(0, 0.5, (8, 3, 6))
    by_patient = stats.ttest_1samp(ratings[:, :, 0].mean(axis=1), 0).confidence_interval()
    assert rating_interval(answers_of(ratings[:, :, :1]), 1, 10) == pytest.approx(by_patient)
    # A two-way analysis of variance with random patients and readers
    cells = ratings.mean(axis=1)
    interaction = cells - cells.mean(axis=0) - cells.mean(axis=1, keepdims=True) + cells.mean()
    squares = np.array(
        [6 * cells.mean(axis=1).var(ddof=1), 8 * cells.mean(axis=0).var(ddof=1), -np.sum(interaction**2) / 35]
    )
    freedom = squares.sum() ** 2 / np.sum(squares**2 / [7, 5, 35])
    expected = stats.t.interval(0.95, freedom, cells.mean(), np.sqrt(squares.sum() / 48))
    assert rating_interval(answers_of(ratings), 1, 10) == pytest.approx(expected)


@given(st.integers(0, 1000), st.integers(1, 6), st.integers(1, 4))
def test_no_interval_is_narrower_than_for_independent_answers(seed, patients, readers):
    values = np.random.default_rng(seed).integers(1, 11, (patients, 6, readers))
    low, high = accuracy_interval(answers_of(values > 4))
    wilson = stats.binomtest(int(np.sum(values > 4)), values.size).proportion_ci(method="wilson")
    assert low - 1e-9 <= wilson.low <= wilson.high <= high + 1e-9
    student = stats.ttest_1samp(values.ravel(), 0).confidence_interval()
    assert np.ptp(rating_interval(answers_of(values), -np.inf, np.inf)) >= np.ptp(student) - 1e-9


@pytest.mark.parametrize(("patients", "readers"), [(8, 1), (10, 3), (6, 5)])
def test_the_interval_covers_the_truth_at_least_95_times_in_100(patients, readers):
    """Patients, slices and readers each shift the odds of a right answer, and trials fall on patients by chance."""
    draw, studies, trials, covered = np.random.default_rng(patients), 3000, 40, 0
    patient_sd, slice_sd, reader_sd = spreads = (0.8, 0.5, 0.5 * (readers > 1))
    truth = stats.norm(0.6, np.linalg.norm(spreads)).expect(expit)
    for _ in range(studies):
        owners = draw.integers(patients, size=trials)
        odds = 0.6 + draw.normal(0, patient_sd, patients)[owners] + draw.normal(0, slice_sd, trials)
        right = draw.random((trials, readers)) < expit(odds[:, None] + draw.normal(0, reader_sd, readers))
        marks = zip(owners.tolist(), right.tolist(), strict=True)
        low, high = accuracy_interval(
            [Answer(mark, owner, who) for owner, row in marks for who, mark in enumerate(row)]
        )
        covered += low <= truth <= high
    assert 0.95 <= covered / studies <= 0.98  # never being narrower than for independent answers adds a little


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
