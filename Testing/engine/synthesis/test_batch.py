import threading
from pathlib import Path

import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

import mrsynth
from mrsynth.core.errors import MRSynthError
from mrsynth.outputs import Occupied
from mrsynth.synthesis import synthesizer
from mrsynth.synthesis.destinations import distinct_names
from mrsynth.volumes import files
from mrsynth.volumes.files import read_provenance
from Testing.support.dicom_series import STUDY, edit
from Testing.support.models import identity_model
from Testing.support.synthesis_cases import command, contents, head, save, save_series, skipped


def results_in(folder):
    return {path: path.read_bytes() for path in sorted(folder.glob("*.nii.gz"))}


def test_a_corrupt_case_is_named_and_the_rest_go_on(tmp_path, cohort, model, capsys):
    cohort[1].write_bytes(cohort[1].read_bytes()[:2000])
    assert command(*cohort, "-o", tmp_path / "out", "--model", model) == 1
    printed = capsys.readouterr()
    results = [tmp_path / "out" / f"{name}_ct_synthetic-t2.nii.gz" for name in "ac"]
    assert list(results_in(tmp_path / "out")) == results == list(map(Path, printed.out.splitlines()))
    assert f"{cohort[1]} is cut short" in printed.err
    assert "2 written, 0 already done, 1 failed." in printed.err


def test_an_unforeseen_fault_costs_one_case(tmp_path, cohort, model, monkeypatch):
    read = files.read_scan
    monkeypatch.setattr(files, "read_scan", lambda path: 1 / 0 if path == cohort[0] else read(path))
    errors = [outcome.error for outcome in mrsynth.synthesize(cohort, tmp_path / "out", model=model)]
    assert errors == [f"{cohort[0]}: ZeroDivisionError: division by zero", "", ""]


def test_a_second_run_skips_what_is_really_done_and_replaces_nothing(tmp_path, cohort, model):
    def run(**settings):
        return mrsynth.synthesize(cohort, tmp_path / "out", **{"model": model} | settings)

    first = run()
    assert skipped(first) == [False] * 3
    assert skipped(run()) == [True] * 3
    before = results_in(tmp_path / "out")
    assert skipped(run(uncertainty=tmp_path / "out")) == [False] * 3
    assert before.items() < results_in(tmp_path / "out").items()
    save(cohort[0], head(7))
    first[2].output.write_bytes(first[2].output.read_bytes()[:-50])
    before = results_in(tmp_path / "out")
    assert [(one.skipped, one.hint and one.hint.option) for one in run()] == [
        (False, "overwrite"),
        (True, None),
        (False, "overwrite"),
    ]
    assert all(one.error for one in run(model=identity_model(tmp_path / "same.safetensors", pixel_mm=2.0)))
    assert results_in(tmp_path / "out") == before
    assert skipped(run(overwrite=True)) == [False] * 3


def test_a_later_batch_replaces_no_other_inputs_result(tmp_path, cohort, model):
    earlier = mrsynth.synthesize(cohort[:2], tmp_path / "out", model=model)[0].output
    acquired = save(tmp_path / "out" / "x_ct_synthetic-t2.nii.gz", head(contrast="t2"))
    before = earlier.read_bytes(), acquired.read_bytes()
    namesakes = [save(tmp_path / "site 2" / name / "ct.nii.gz", head(9)) for name in "ax"]
    for outcome in mrsynth.synthesize(namesakes, tmp_path / "out", model=model):
        assert "exists" in outcome.error
    assert (earlier.read_bytes(), acquired.read_bytes()) == before


@given(st.lists(st.from_regex(r"([aAb_]{1,3}/){0,3}(ct|a_ct)(\.nii|\.nrrd|)", fullmatch=True), max_size=9, unique=True))
def test_names_never_clash(paths):
    assert len({name.casefold() for name in distinct_names(list(map(Path, paths)))}) == len(paths)


def test_names_are_as_short_as_they_can_be():
    paths = ["x/s1/CT/DICOM", "x/s2/CT/DICOM", "x/s3/head.v2.nii.gz"]
    assert distinct_names(list(map(Path, paths))) == ["s1_CT_DICOM", "s2_CT_DICOM", "head.v2"]


def test_the_model_loads_once_and_the_next_case_is_read_meanwhile(tmp_path, cohort, model, monkeypatch):
    loads, second_read, read = [], threading.Event(), files.read_scan

    class Waiting(synthesizer.Synthesizer):
        def __init__(self, *arguments, **options):
            loads.append(self)
            super().__init__(*arguments, **options)

        def all_targets(self, *scans, **settings):
            assert second_read.wait(60)
            return super().all_targets(*scans, **settings)

    monkeypatch.setattr(synthesizer, "Synthesizer", Waiting)
    monkeypatch.setattr(files, "read_scan", lambda path: (path == cohort[1] and second_read.set()) or read(path))
    shares = []
    outcomes = mrsynth.synthesize(cohort, tmp_path / "out", model=model, progress=lambda share, _: shares.append(share))
    assert (skipped(outcomes), len(loads)) == ([False] * 3, 1)
    assert shares == sorted(shares)
    assert shares[-1] == 1


def test_wildcards_work_without_a_shell(tmp_path, cohort, model):
    assert command(tmp_path / "in put" / "*" / "ct.nii.gz", cohort[0], "-o", tmp_path / "out", "--model", model) == 0
    assert len(results_in(tmp_path / "out")) == 3


def test_dicom_out_is_written_skipped_and_never_passed_off_as_done(tmp_path, model):
    source = save_series(tmp_path / "ct")

    def run(overwrite=False):
        settings = {"model": model, "dicom": True, "uncertainty": tmp_path / "error", "overwrite": overwrite}
        return skipped(mrsynth.synthesize(tmp_path / "ct", tmp_path / "mr", **settings))

    def is_stale():
        with pytest.raises(Occupied):
            run()
        return run(overwrite=True) == [False]

    assert (run(), run()) == ([False], [True])
    slices = sorted((tmp_path / "mr").iterdir())
    assert [pydicom.dcmread(path).StudyInstanceUID for path in slices] == [STUDY] * 6
    assert read_provenance(tmp_path / "error").kind == "expected error"
    slices[-1].unlink()
    assert is_stale()
    slices[2].write_bytes(slices[2].read_bytes()[:-10])
    assert is_stale()
    (tmp_path / "mr" / "screenshot.png").write_text("the user's")
    changes = [("PatientID", "NEW-1"), ("PatientBirthDate", "19470312"), ("PatientBirthDate", ""), ("StudyID", "7")]
    for keyword, value in changes:
        for path in source:
            edit(path, **{keyword: value})
        assert is_stale()
        assert [pydicom.dcmread(path).get(keyword) for path in (tmp_path / "mr").rglob("*.dcm")] == [value] * 6
    assert (tmp_path / "mr" / "screenshot.png").exists()


def test_dicom_batches_get_a_folder_each(tmp_path, cohort, model):
    save_series(tmp_path / "scan", PatientID="P1")
    assert command(tmp_path / "scan", cohort[0], "-o", tmp_path / "out", "--dicom", "--model", model) == 0
    found = {path.parent.name: pydicom.dcmread(path).PatientID for path in (tmp_path / "out").glob("*/*.dcm")}
    assert found == {"scan_synthetic-t2": "P1", "ct_synthetic-t2": ""}


def test_another_series_does_not_replace_an_export(tmp_path, model):
    save_series(tmp_path / "cd")
    save_series(tmp_path / "cd", seed=1, prefix="B", SeriesNumber=3)
    mrsynth.synthesize(tmp_path / "cd", tmp_path / "mr", model=model, dicom=True, series="2")
    with pytest.raises(MRSynthError, match="already holds"):
        mrsynth.synthesize(tmp_path / "cd", tmp_path / "mr", model=model, dicom=True, series="3")


def test_a_sheared_nifti_input_gets_a_format_that_holds_it(tmp_path, cohort, model, monkeypatch):
    image = head()
    image.SetDirection((1, 0, 0, 0, 0.96, 0, 0, -0.28, 1))
    monkeypatch.setattr(files, "read_scan", lambda path: files.LoadedScan(image))
    with pytest.raises(MRSynthError, match="sheared"):
        mrsynth.synthesize(cohort[0], tmp_path / "t2.nii.gz", model=model)
    (outcome,) = mrsynth.synthesize(cohort[0], tmp_path / "out", model=model)
    assert sitk.ReadImage(outcome.output).GetDirection() == pytest.approx(image.GetDirection())


@pytest.mark.parametrize(("output", "dicom"), [("out", False), ("out", True), ("named.nrrd", False)])
def test_a_result_that_appears_during_the_work_is_kept(tmp_path, cohort, model, output, dicom):
    settings, theirs = {"output": tmp_path / output, "model": model, "dicom": dicom}, {}

    def other_command(share, step):
        if step == "Writing":
            mrsynth.synthesize(cohort[1], **settings)
            theirs.update(contents(tmp_path))

    with pytest.raises(Occupied):
        mrsynth.synthesize(cohort[0], **settings, progress=other_command)
    assert contents(tmp_path) == theirs
