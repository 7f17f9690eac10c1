import csv
import json
import re
import shutil
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import SimpleITK as sitk

import mrsynth
from mrsynth import calibration
from mrsynth.cli import main
from mrsynth.core.identity import content_digest
from mrsynth.core.notices import CAUTION
from mrsynth.evaluation.blinding import dataset_cases
from mrsynth.evaluation.reports.cohort import ranked_patients
from mrsynth.models.description import read_info
from mrsynth.models.patients import salted
from mrsynth.models.storage import load_generator, save_model
from mrsynth.volumes.files import read_volume, write_volume
from Testing.support.dicom_series import write_series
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
    assert scores.findings_table()[1][-2] == ["real scans with an invented finding (%)", 100, 100]  # a CT is no T2

    ranked = [ranked_patients(scores)[rank].scores["run"]["head"]["mae"] for rank in ("Best", "Median", "Worst")]
    assert ranked == sorted(errors(scores, "run", "head"))
    html = re.sub(r"base64,[^\"]*", "", files["report"].read_text("utf-8"))
    assert (html.count('type="range"'), html.count("invented findings</h2>")) == (3 * 3, 1)
    order = [html.index(part) for part in (CAUTION, "SSIM", "Median patient", "Best", "Worst", "<svg")]
    assert order == sorted(order)
    assert [scores._repr_html_().count(part) for part in ("<img", "<table", CAUTION, "<script")] == [1, 1, 1, 0]
    written = [path.read_text("utf-8") for path in tmp_path.glob("a*") if path != files["report"]]
    assert (len(written), "Doe" in "".join([html, *written])) == (4, False)


def test_cases_that_do_not_stay_in_memory_score_the_same(slabs, model, monkeypatch):
    kept = mrsynth.compare(slabs, model, **QUICK).patient_table()
    monkeypatch.setattr("mrsynth.evaluation.cohort.scoring.KEPT_VOXELS", 0)
    assert mrsynth.compare(slabs, model, **QUICK).patient_table() == kept


def test_patients_that_trained_a_model_are_scored_only_if_asked_and_every_table_says_so(slabs, tmp_path):
    model = trained_on(tmp_path / "copied.safetensors", slabs, {"Doe-Ann": "validation", "Doe-Bob": "train"})
    for include, names, note in ((False, NAMES[2:], "(2) are left out"), (True, NAMES, "(2), which flatters")):
        folder = tmp_path / str(include)
        scores = mrsynth.compare(slabs, model, **QUICK, include_training=include, csv=folder / "a.csv")
        assert tuple(patient.name for patient in scores.patients) == names
        assert [note in rows_of(path)[0]["Warnings"] for path in folder.iterdir()] == [True] * 3
    assert [row["Trained on"] for row in rows_of(folder / "a.csv")][::6] == ["validation", "train", ""]
    with pytest.raises(mrsynth.MRSynthError, match="every patient"):
        mrsynth.compare(slabs / "Doe-Bob", model, **QUICK, force=True)


def test_a_reader_study_shows_no_training_patient(slabs, tmp_path):
    model = trained_on(tmp_path / "copied.safetensors", slabs, {"Doe-Bob": "train"})
    assert [case.patient for case in dataset_cases([slabs], [model])] == ["Doe-Ann", "Doe-Cy"]


def test_a_case_is_calibrated_once_and_scored_as_evaluate_scores_it(slabs, model, monkeypatch):
    ct, t2 = slabs / "Doe-Ann" / "ct.nrrd", slabs / "Doe-Ann" / "t2.nrrd"
    alone = mrsynth.evaluate(mrsynth.synthesize(ct, model=model), t2, alignment="aligned").figures
    monkeypatch.setattr(calibration, "mr_levels", spy := Mock(wraps=calibration.mr_levels))
    monkeypatch.setattr(calibration, "ct_levels", ct_spy := Mock(wraps=calibration.ct_levels))
    (patient,) = mrsynth.compare(slabs / "Doe-Ann", model, **QUICK).patients
    assert patient.scores["run"] == {region: metrics.as_dict() for region, metrics in alone.items()}
    assert (spy.call_count, ct_spy.call_count) == (1, 1)


@pytest.mark.parametrize(
    ("files", "regions"),
    [
        (["Smith_John_lesion_mask", "lesionMaskMeier", "lesion-mask-4711"], {"lesion_mask"}),
        (["Smith_mask", "Smith_mask", "mask_kowalski"], {"1_mask", "mask"}),
        (["Smith_putamen_mask", "putamen_mask", "putamen_mask_Meier"], {"putamen_mask"}),
    ],
)
def test_a_masks_file_names_nobody_and_its_region_is_shared(slabs, model, tmp_path, files, regions):
    mask = sitk.Cast(slab("t2", 0) * 0, sitk.sitkUInt8)
    mask[LESION] = 1
    for name, file in zip(NAMES, files, strict=True):
        write_volume(mask, slabs / name / f"{file}.nrrd")
    scores = mrsynth.compare(slabs, model, **QUICK, csv=tmp_path / "a.csv", report=tmp_path / "a.html")
    assert set(scores.regions[3:]) == regions
    written = "".join(re.sub(r"base64,[^\"]*", "", path.read_text("utf-8")) for path in tmp_path.glob("a*"))
    assert not re.search("smith|john|meier|kowalski", written, re.IGNORECASE)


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
    scores = mrsynth.compare(slabs, [run, *folds], **QUICK, include_training=True)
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
    assert re.search(r"CT to T2, lesion_mask.*over 2 patients", printed.out, re.DOTALL)
    assert "Wilcoxon" not in printed.out
    assert "In 3 of 3 patients: The mask 'soft_mask' could not be used." in printed.err
    rows = [row for row in rows_of(tmp_path / "a.csv") if row["Model"] == "Other" and row["MAE"]]
    assert {row["Region"] for row in rows} == {"head", "brain", "whole slices", "lesion_mask"}
    in_lesion = [float(row["MAE"]) for row in rows if row["Region"] == "lesion_mask"]
    assert in_lesion == pytest.approx([255 * (2000 - 1200) / 2000] * 2, rel=0.03)
    kept = [float(row["Contrast kept (%)"]) for row in rows if row["Region"] == "lesion_mask"]
    assert kept == pytest.approx([100 * (1200 - 390) / (2000 - 390)] * 2, abs=3)  # the brain's median is about 390
    lesions = [row for row in rows_of(tmp_path / "a-lesions.csv") if row["Model"] == "Other"]
    assert [float(row["Kept (%)"]) for row in lesions] == pytest.approx(kept)


def test_a_method_that_fails_a_case_is_scored_on_an_empty_image_and_costs_the_others_nothing(tmp_path):
    data = write_slabs(tmp_path / "data", names="abcd")
    shifted = slab("t2", 1)
    shifted.SetOrigin(np.add(shifted.GetOrigin(), (25, 0, 0)))
    with_holder = slab("t2", 0)
    with_holder[:, 112:, :] = 500
    for name, image in (("a", with_holder), ("b", shifted), ("c", slab("ct", 2))):
        write_volume(image, tmp_path / "theirs" / f"{name}.nrrd")
    for seed, name in enumerate("abcd"):
        write_volume(slab("t2", seed)[::2, ::2], tmp_path / "coarse" / f"{name}.nrrd")
    results = {"x": tmp_path / "theirs", "coarse": tmp_path / "coarse"}
    scores = mrsynth.compare(data, results=results, target="t2", **QUICK, csv=tmp_path / "a.csv")
    for name, cause in (("b", "does not lie where"), ("c", "is a CT"), ("d", "no image named 'd'")):
        assert cause in scores.failures[f"{name}, x"]
    assert errors(scores, "x")[0] == 0 < max(errors(scores, "coarse")) < min(errors(scores, "x")[1:])
    assert [scores.summary(name, "brain", "mae").count for name in results] == [4, 4]
    assert "x gave no usable image for 3 of 4" in rows_of(tmp_path / "a-summary.csv")[0]["Warnings"]
    assert {row["Model"] for row in rows_of(tmp_path / "a.csv") if row["Failed"]} == {"x"}


def test_another_tools_image_is_laid_over_its_source_wherever_it_lies(tmp_path):
    t2, elsewhere = phantom_image("t2"), sitk.Resample(phantom_image("t2"), sitk.TranslationTransform(3, (9, 0, 0)))
    write_volume(phantom_image("ct"), tmp_path / "data" / "a" / "ct.nrrd")
    write_volume(elsewhere, tmp_path / "data" / "a" / "t2.nrrd")
    images = {"with source": t2, "with acquired": elsewhere, "shifted": moved(t2, random_start(0, mm=4))}
    for name, image in images.items():
        write_volume(image, tmp_path / name / "a.nrrd")
    scores = mrsynth.compare(tmp_path / "data", results={name: tmp_path / name for name in images}, target="t2")
    assert errors(scores, "with acquired") == [0]
    assert max(errors(scores, "with source") + errors(scores, "shifted")) < 3
    assert [one.split(": ")[1] for one in scores.warnings if one.code == "shifted"] == ["shifted"]


def test_a_result_of_another_patient_costs_its_case_or_leaves_a_warning(tmp_path):
    for seed, (name, owner) in enumerate((("111", "111"), ("222", "333"))):
        for folder, contrast, number in (
            (f"data/{name}/t1", "t1", name),
            (f"data/{name}/t2", "t2", name),
            (f"x/{name}", "t2", owner),
        ):
            voxels, tags = (
                sitk.GetArrayFromImage(phantom_image(contrast, seed=seed)).astype(np.uint16),
                {"SeriesDescription": contrast, "StudyInstanceUID": f"1.2.{number}"},
            )
            write_series(
                tmp_path / folder,
                voxels,
                6.0 * np.arange(24),
                spacing=(1.8, 1.8),
                Modality="MR",
                PatientID=number,
                **tags,
            )
    options = {"results": {"x": tmp_path / "x"}, "target": "t2", **QUICK}
    assert "different patients" in mrsynth.compare(tmp_path / "data", **options).failures["222"]
    assert "two-patients" in [note.code for note in mrsynth.compare(tmp_path / "data", **options, force=True).notes]


def test_the_options_for_reading_datasets_are_passed_on(model, tmp_path):
    for contrast, path in (("ct", "2024-01-01/ct"), ("t2", "2024-03-01/haste")):
        write_volume(slab(contrast, 0), tmp_path / "data" / "anna" / f"{path}.nrrd")
    command = ["compare", str(tmp_path / "data"), "--model", str(model), "--no-lesions", "--alignment", "aligned"]
    command += ["--pattern", "t2=haste"]
    assert [main([*command, *more]) for more in ([], ["--max-days", "90"])] == [1, 0]
    (tmp_path / "data" / "anna" / "2024-03-01" / "haste.nrrd").rename(tmp_path / "data" / "haste+anna.nrrd")
    (tmp_path / "data" / "anna" / "2024-01-01" / "ct.nrrd").rename(tmp_path / "data" / "ct+anna.nrrd")
    assert main([*command, "--layout", "{contrast}+{subject}"]) == 0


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
    assert (scores.scale.unit, "bone_dice" in scores.metric_names) == ("grey levels", False)
    assert "The CT of narrow is windowed" in scores.notes[-1]


def test_one_windowed_scan_does_not_change_the_scale_of_the_others(tmp_path):
    data = write_slabs(tmp_path / "data", ("t1", "ct"))
    write_volume(sitk.Clamp(slab("ct", 0), upperBound=240), data / NAMES[0] / "ct.nrrd")
    scores = mrsynth.compare(
        data, identity_model(tmp_path / "a.safetensors", "t1", "ct", target_scale="ct-hu"), **QUICK
    )
    assert (scores.scale.unit, len(scores.patients), list(scores.failures)) == ("HU", 2, [NAMES[0]])


def test_a_bad_case_is_named_and_the_rest_go_on(slabs, model, tmp_path, capsys, caplog):
    (slabs / "Doe-Bob" / "t2.nrrd").write_text("damaged")
    page = tmp_path / "page.html"
    options = ["--model", str(model), "--no-lesions", "--alignment", "aligned", "--report", str(page)]
    assert main(["compare", str(slabs), *options]) == 1
    assert "Patient 2 is Doe-Cy" in capsys.readouterr().out
    assert "Doe-Bob" in caplog.text
    assert "could not be used (1)" in page.read_text("utf-8")
    assert "Doe-" not in page.read_text("utf-8")


def test_outputs_are_checked_before_the_work(slabs, model, tmp_path):
    table, steps = tmp_path / "a.csv", []
    (tmp_path / "a-tests.csv").write_text("mine")
    for files, cause in (
        ({"csv": table}, "exists"),
        ({"latex": tmp_path / "a-tests.csv" / "a.tex"}, "not a folder"),
    ):
        with pytest.raises(mrsynth.MRSynthError, match=cause):
            mrsynth.compare(slabs, model, **files, progress=lambda *step: steps.append(step))
    assert (steps, table.exists()) == ([], False)
    mrsynth.compare(slabs / "Doe-Ann", model, **QUICK, csv=table, latex=tmp_path / "a.tex", overwrite=True)
    assert "Wilcoxon p" in rows_of(tmp_path / "a-tests.csv")[0]


def test_what_cannot_be_compared_is_refused(slabs, model, tmp_path):
    with pytest.raises(mrsynth.MRSynthError, match="one direction"):
        mrsynth.compare(slabs, [model, identity_model(tmp_path / "other.safetensors", "t1", "t2")])
    with pytest.raises(mrsynth.MRSynthError, match="the contrast that they show"):
        mrsynth.compare(slabs, results={"x": tmp_path})
    with pytest.raises(mrsynth.MRSynthError, match="No subject has both"):
        mrsynth.compare(write_slabs(tmp_path / "unpaired", ["ct"], ["a"]), model)
    for folder, image, cause in (
        ("mislabelled", person("t1"), "The acquired scan"),
        ("strangers", person("t2", seed=1), "two people"),
    ):
        write_volume(person("ct"), tmp_path / folder / "ct.nrrd")
        write_volume(image, tmp_path / folder / "t2.nrrd")
        with pytest.raises(mrsynth.MRSynthError, match=cause):
            mrsynth.compare(tmp_path / folder, model)
