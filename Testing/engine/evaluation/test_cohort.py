import csv
import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

import mrsynth
from mrsynth.cli import main
from mrsynth.core.caution import CAUTION
from mrsynth.core.identity import content_digest
from mrsynth.evaluation.reports.cohort import ranked_patients
from mrsynth.models.description import read_info
from mrsynth.models.patients import salted
from mrsynth.models.storage import load_generator, save_model
from mrsynth.volumes.files import read_volume, write_volume
from Testing.support.models import identity_model, phantom_image
from Testing.support.motion import moved, person, random_start

NAMES = ("Doe-Ann", "Doe-Bob", "Doe-Cy")
LESION = np.s_[70:80, 80:90, :]  # x, y, z: white matter
QUICK = {"lesions": False, "alignment": "aligned"}


def slab(contrast, seed):
    return phantom_image(contrast, (3, 128, 112), seed=seed)


def write_slabs(folder, contrasts=("ct", "t2"), names=NAMES, first_seed=0):
    for seed, name in enumerate(names, first_seed):
        for contrast in contrasts:
            write_volume(slab(contrast, seed), folder / name / f"{contrast}.nrrd")
    return folder


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def errors(scores, model, region="brain"):
    return [patient.scores[model][region]["mae"] for patient in scores.patients]


def trained_on(path, folder, splits, **settings):
    """A model that knows the subjects of `folder` by their CT."""
    info = read_info(identity_model(path, **settings))
    known = salted({content_digest(read_volume(folder / name / "ct.nrrd")): one for name, one in splits.items()}, "s")
    return save_model(path, replace(info.description, patients=(known,)), load_generator(info).state_dict()).path


@pytest.fixture
def slabs(tmp_path):
    return write_slabs(tmp_path / "data")


@pytest.fixture
def model(tmp_path):
    return identity_model(tmp_path / "run" / "model.safetensors")


def test_rows_means_tests_and_a_baseline_without_names(model, tmp_path, caplog):
    for seed, name in enumerate(NAMES):
        write_volume(phantom_image("ct", seed=seed), tmp_path / "data" / name / "ct.nrrd")
        t2 = phantom_image("t2", seed=seed)
        write_volume(moved(t2, random_start(seed)) if seed else t2, tmp_path / "data" / name / "t2.nrrd")
    write_slabs(tmp_path / "data", ["ct"], ["unpaired"], 9)
    coarse = identity_model(tmp_path / "=coarse.safetensors", pixel_mm=3.6)
    files = {"report": tmp_path / "a.html", "csv": tmp_path / "a.csv", "markdown": tmp_path / "a.md"}
    scores = mrsynth.compare(tmp_path / "data", [model, coarse], **files)

    assert [patient.name for patient in scores.patients] == list(NAMES)
    assert "not scored: 1 of 4" in caplog.text
    assert ["registration would" in patient.alignment for patient in scores.patients] == [True, False, False]
    rows = [row for row in rows_of(files["csv"]) if row["Region"] == "brain"]
    mae = {name: [float(row["MAE"]) for row in rows if row["Model"] == name] for name in {row["Model"] for row in rows}}
    assert mae.keys() == {"run", "'=coarse", "lookup table"}
    # A phantom's T2 follows from its CT, which a table can learn and a pass-through model cannot.
    assert max(mae["lookup table"]) < 12 < min(mae["run"])
    summary = {(row["Region"], row["Model"], row["Metric"]): row for row in rows_of(tmp_path / "a-summary.csv")}
    found = [float(summary["brain", "run", "MAE"][name]) for name in ("Mean", "SD")]
    assert found == pytest.approx([np.mean(mae["run"]), np.std(mae["run"], ddof=1)])
    tests = {tuple(row.values())[:4]: row for row in rows_of(tmp_path / "a-tests.csv")}
    test = tests["brain", "run", "lookup table", "MAE"]
    assert float(test["A - B"]) == pytest.approx(np.mean(mae["run"]) - np.mean(mae["lookup table"]))
    assert float(test["t-test p"]) < 0.05
    assert scores.inserted_lesions.keys() == {"run", "=coarse"}

    ranked = [ranked_patients(scores)[rank].scores["run"]["head"]["mae"] for rank in ("Best", "Median", "Worst")]
    assert ranked == sorted(errors(scores, "run", "head"))
    html = re.sub(r"base64,[^\"]*", "", files["report"].read_text("utf-8"))
    assert (html.count('type="range"'), html.count("Inserted lesions</h2>")) == (3 * 3, 1)
    order = [html.index(part) for part in (CAUTION, "SSIM", "Median patient", "Best", "Worst", "<svg")]
    assert order == sorted(order)
    assert [scores._repr_html_().count(part) for part in ("<img", "<table", CAUTION, "<script")] == [1, 1, 1, 0]
    written = [path.read_text("utf-8") for path in tmp_path.glob("a*") if path != files["report"]]
    assert (len(written), "Doe" in "".join([html, *written])) == (4, False)


def test_cases_that_do_not_stay_in_memory_score_the_same(slabs, model, monkeypatch):
    kept = mrsynth.compare(slabs, model, **QUICK).patient_table()
    monkeypatch.setattr("mrsynth.evaluation.cohort.scoring.KEPT_VOXELS", 0)
    assert mrsynth.compare(slabs, model, **QUICK).patient_table() == kept


def test_patients_that_trained_a_model_are_marked_and_not_counted(slabs, tmp_path):
    model = trained_on(tmp_path / "copied.safetensors", slabs, {"Doe-Bob": "train", "Doe-Cy": "test"})
    scores = mrsynth.compare(slabs, model, **QUICK, names=True, csv=tmp_path / "table.csv")
    marks = {(row["Patient"], row["Model"], row["Trained on"]) for row in rows_of(tmp_path / "table.csv")}
    assert {mark for mark in marks if mark[2]} == {("Doe-Bob", "copied", "train")}
    assert [patient.name for patient in scores.counted] == ["Doe-Ann", "Doe-Cy"]
    assert any("left out of the means" in note for note in scores.notes())


def test_each_patient_is_scored_by_the_fold_that_left_them_out(slabs, tmp_path):
    run, roles = (
        tmp_path / "folded",
        ({"Doe-Ann": "test", "Doe-Bob": "train"}, {"Doe-Ann": "validation", "Doe-Bob": "test"}),
    )
    folds = [
        trained_on(run / f"fold-{number}" / "model.safetensors", slabs, splits, pixel_mm=1.8 * number)
        for number, splits in enumerate(roles, 1)
    ]
    (run / "folds.json").write_text(json.dumps({"folds": 2}))
    scores = mrsynth.compare(slabs, [run, *folds], **QUICK)
    whole, first, second = (errors(scores, name) for name in list(scores.models)[:3])
    assert min(np.abs(np.subtract(first, second))) > 0.1
    assert whole == pytest.approx([first[0], second[1], (first[2] + second[2]) / 2])  # no fold had the third patient
    assert not any("folded" in patient.trained_on for patient in scores.patients)


def test_another_tools_images_and_each_subjects_lesions(slabs, tmp_path, capsys):
    for seed, name in enumerate(NAMES):
        real = sitk.Cast(slab("t2", seed), sitk.sitkFloat32)
        drawn, mask = sitk.Image(real), sitk.Cast(real * 0, sitk.sitkUInt8)
        real[LESION], drawn[LESION], mask[LESION] = 2000, 1200, 1
        write_volume(real, slabs / name / "t2.nrrd")
        write_volume(mask * min(seed, 1), slabs / name / "lesion_mask.nrrd")  # the first subject's is empty
        write_volume(real / 7, slabs / name / "soft_mask.nrrd")
        write_volume(sitk.DICOMOrient(drawn / 1000 - 1, "RAS"), tmp_path / "theirs" / f"{name.lower()}.nii.gz")
    arguments = ["--results", f"Other={tmp_path / 'theirs'}", "--target", "t2", "--alignment", "aligned"]
    assert main(["compare", str(slabs), *arguments, "--csv", str(tmp_path / "a.csv")]) == 0

    printed = capsys.readouterr()
    assert "CT to T2, lesion_mask. Mean ± standard deviation over 2 patients" in printed.out
    assert "could not be used. (3 of 3 patients)" in printed.err
    rows = [row for row in rows_of(tmp_path / "a.csv") if row["Model"] == "Other" and row["MAE"]]
    assert {row["Region"] for row in rows} == {"head", "brain", "whole slices", "lesion_mask"}
    in_lesion = [float(row["MAE"]) for row in rows if row["Region"] == "lesion_mask"]
    assert in_lesion == pytest.approx([255 * (2000 - 1200) / 2000] * 2, rel=0.03)
    kept = [float(row["Contrast kept (%)"]) for row in rows if row["Region"] == "lesion_mask"]
    assert kept == pytest.approx([100 * (1200 - 390) / (2000 - 390)] * 2, abs=3)  # the brain's median is about 390
    lesions = [row for row in rows_of(tmp_path / "a-lesions.csv") if row["Model"] == "Other"]
    assert [float(row["Kept (%)"]) for row in lesions] == pytest.approx(kept)


def test_results_that_are_missing_misplaced_or_of_another_contrast_fail_their_case(tmp_path):
    data = write_slabs(tmp_path / "data", names="abcd")
    shifted = slab("t2", 1)
    shifted.SetOrigin(np.add(shifted.GetOrigin(), (25, 0, 0)))
    with_holder = slab("t2", 0)
    with_holder[:, 112:, :] = 500
    for name, image in (("a", with_holder), ("b", shifted), ("c", slab("ct", 2))):
        write_volume(image, tmp_path / "theirs" / f"{name}.nrrd")
    scores = mrsynth.compare(data, results={"x": tmp_path / "theirs"}, target="t2", **QUICK)
    assert errors(scores, "x") == [0]
    for name, cause in (("b", "does not lie where"), ("c", "is a CT"), ("d", "no image named 'd'")):
        assert cause in scores.failures[name]


def test_subject_01_of_two_datasets_is_two_people_and_a_copy_is_one(tmp_path, model):
    sites = [write_slabs(tmp_path / site, names=["01"], first_seed=seed) for seed, site in enumerate("AB")]
    shutil.copytree(sites[0] / "01", sites[1] / "copy")
    assert len(mrsynth.compare(sites, model, **QUICK).patients) == 2
    write_volume(slab("t2", 0), tmp_path / "theirs" / "01.nrrd")
    with pytest.raises(mrsynth.MRSynthError, match=r"no image of any subject.*01 \(A\)"):
        mrsynth.compare(sites, results={"x": tmp_path / "theirs"}, target="t2")


def test_a_model_with_two_sources_beside_one_with_two_targets(tmp_path):
    data = write_slabs(tmp_path / "data", ("t1", "t2", "flair"), NAMES[:2])
    both = identity_model(tmp_path / "both.safetensors", "t1+flair", "t2")
    several = identity_model(tmp_path / "several.safetensors", "t1", "pd+t2")
    alone = identity_model(tmp_path / "alone.safetensors", "flair", "t2")
    scores = mrsynth.compare(data, [both, several], target="t2", **QUICK)
    assert list(scores.models) == ["both", "several-t2", "lookup table"]
    assert errors(scores, "both") == pytest.approx(errors(mrsynth.compare(data, alone, **QUICK), "alone"), rel=0.02)


def test_ct_is_scored_in_hounsfield_units_only_if_every_model_gives_them(tmp_path):
    data = write_slabs(tmp_path / "data", ("t1", "ct"), NAMES[:2])
    true = identity_model(tmp_path / "true.safetensors", "t1", "ct", target_scale="ct-hu")
    for seed, name in enumerate(NAMES[:2]):
        write_volume(slab("ct", seed) + 15, tmp_path / "theirs" / f"{name}.nrrd")
    scores = mrsynth.compare(data, true, results={"x": tmp_path / "theirs"}, **QUICK)
    assert (scores.scale.unit, errors(scores, "x", "head")) == ("HU", pytest.approx([15, 15]))
    assert scores.summary("lookup table", "head", "bone_dice").mean > 0.7

    scores = mrsynth.compare(data, [true, identity_model(tmp_path / "narrow.safetensors", "t1", "ct")], **QUICK)
    assert (scores.scale.unit, "bone_dice" in scores.metrics) == ("grey levels", False)
    assert "The CT of narrow is windowed" in scores.notes()[0]


def test_a_bad_case_is_named_and_the_rest_go_on(slabs, model, tmp_path, capsys, caplog):
    (slabs / "Doe-Bob" / "t2.nrrd").write_text("damaged")
    page = tmp_path / "page.html"
    options = ["--model", str(model), "--no-lesions", "--alignment", "aligned", "--report", str(page)]
    assert main(["compare", str(slabs), *options]) == 1
    assert "Patient 2 is Doe-Cy" in capsys.readouterr().out
    assert "Doe-Bob" in caplog.text
    assert "could not be scored (1)" in page.read_text("utf-8")
    assert "Doe-" not in page.read_text("utf-8")


def test_outputs_are_checked_before_the_work(slabs, model, tmp_path):
    table, steps = tmp_path / "a.csv", []
    (tmp_path / "a-tests.csv").write_text("mine")
    for files, cause in (
        ({"csv": table}, "--overwrite"),
        ({"latex": tmp_path / "a-tests.csv" / "a.tex"}, "not a folder"),
    ):
        with pytest.raises(mrsynth.MRSynthError, match=cause):
            mrsynth.compare(slabs, model, **files, progress=lambda *step: steps.append(step))
    assert (steps, table.exists()) == ([], False)
    for overwrite in (True, False):
        mrsynth.compare(slabs / "Doe-Ann", model, **QUICK, csv=table, latex=tmp_path / "a.tex", overwrite=overwrite)
    assert "Wilcoxon p" in rows_of(tmp_path / "a-tests.csv")[0]


def test_what_cannot_be_compared_is_refused(slabs, model, tmp_path):
    with pytest.raises(mrsynth.MRSynthError, match="one direction"):
        mrsynth.compare(slabs, [model, identity_model(tmp_path / "other.safetensors", "t1", "t2")])
    with pytest.raises(mrsynth.MRSynthError, match="--target"):
        mrsynth.compare(slabs, results={"x": tmp_path})
    with pytest.raises(mrsynth.MRSynthError, match="No subject has both"):
        mrsynth.compare(write_slabs(tmp_path / "unpaired", ["ct"], ["a"]), model)
    for folder, image, cause in (
        ("mislabelled", person("t1"), "The acquired scan"),
        ("strangers", person("t2", seed=1), "--force"),
    ):
        write_volume(person("ct"), tmp_path / folder / "ct.nrrd")
        write_volume(image, tmp_path / folder / "t2.nrrd")
        with pytest.raises(mrsynth.MRSynthError, match=cause):
            mrsynth.compare(tmp_path / folder, model)
