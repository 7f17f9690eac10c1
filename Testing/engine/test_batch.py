import os
import threading
from pathlib import Path

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

import mrsynth
from mrsynth.cli import main
from mrsynth.errors import MRSynthError
from mrsynth.synthesis import synthesizer
from mrsynth.synthesis.destinations import distinct_names
from mrsynth.volumes import files
from mrsynth.volumes.files import read_provenance, read_volume
from Testing.dicom_series import STUDY, edit, scanned, write_series
from Testing.models import identity_model, phantom_image


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return identity_model(tmp_path_factory.mktemp("model") / "same.safetensors")


def head(seed=0, contrast="ct"):
    return phantom_image(contrast, (6, 64, 56), (8.0, 3.6, 3.6), seed)


def save(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(image, path)
    return path


def save_series(folder, seed=0, **attributes):
    return write_series(folder, sitk.GetArrayFromImage(head(seed)), spacing=(3.6, 3.6), **attributes)


@pytest.fixture
def cohort(tmp_path):
    return [save(tmp_path / "in put" / name / "ct.nii.gz", head(seed)) for seed, name in enumerate("aéc")]


def command(*arguments):
    return main(["synthesize", *map(str, arguments)])


def skipped(outcomes):
    assert [outcome.error for outcome in outcomes] == [""] * len(outcomes)
    return [outcome.skipped for outcome in outcomes]


@pytest.mark.parametrize("tilt", [20, -20])
def test_a_marker_keeps_its_place_through_synthesize(tmp_path, model, tilt):
    marker, table = np.array([14, -31, 6]), np.cumsum([-40] + [2.5] * 15 + [1] + [4] * 11)

    def scene(points):
        radius = np.linalg.norm(points / (70, 85, 80), axis=-1)
        brain = 25 + 50 * np.exp(-((points - marker) ** 2).sum(axis=-1) / 72)
        return np.select([radius < 0.88, radius < 0.95, radius < 1], [brain, 1200, 40], -1000)

    write_series(tmp_path / "ct", scanned(scene, (112, 96), table, tilt, (1.8, 1.8)), table, tilt, (1.8, 1.8))
    assert command(tmp_path / "ct", "-o", tmp_path / "t2.nii.gz", "--model", model) == 0
    image = sitk.ReadImage(tmp_path / "t2.nii.gz")
    indices = np.indices(image.GetSize()[::-1]).reshape(3, -1).T[:, ::-1]
    points = image.GetOrigin() + indices * image.GetSpacing() @ np.reshape(image.GetDirection(), (3, 3)).T
    near = np.linalg.norm(points - marker, axis=1) < 22
    values = sitk.GetArrayFromImage(image).ravel()[near]
    weights = (values - np.median(values)).clip(0)
    assert np.linalg.norm(np.average(points[near], axis=0, weights=weights) - marker) < 0.5


def test_one_input_gives_a_marked_image_and_error_map_on_its_grid(tmp_path, cohort, model, capsys):
    output, error = tmp_path / "t2.nrrd", tmp_path / "error.nii"
    assert command(cohort[0], "-o", output, "--uncertainty", error, "--model", model) == 0
    assert capsys.readouterr().out == f"{output}\n"
    assert [read_provenance(path).kind for path in (output, error)] == ["image", "expected error"]
    assert read_volume(output).IsSameImageGeometryAs(read_volume(cohort[0]))


def test_a_corrupt_case_is_named_and_the_rest_go_on(tmp_path, cohort, model, capsys):
    cohort[1].write_bytes(cohort[1].read_bytes()[:2000])
    assert command(*cohort, "-o", tmp_path / "out", "--model", model) == 1
    printed = capsys.readouterr()
    results = [tmp_path / "out" / f"{name}_ct_synthetic-t2.nii.gz" for name in "ac"]
    assert sorted((tmp_path / "out").iterdir()) == results == list(map(Path, printed.out.splitlines()))
    assert f"{cohort[1]} is cut short" in printed.err
    assert "2 written, 0 already done, 1 failed." in printed.err


def test_an_unforeseen_fault_costs_one_case(tmp_path, cohort, model, monkeypatch):
    read = files.read_volume
    monkeypatch.setattr(files, "read_volume", lambda path: 1 / 0 if path == cohort[0] else read(path))
    errors = [outcome.error for outcome in mrsynth.synthesize(cohort, tmp_path / "out", model=model)]
    assert errors == [f"{cohort[0]}: ZeroDivisionError: division by zero", "", ""]


def test_a_second_run_skips_only_what_is_really_done(tmp_path, cohort, model):
    def run(**settings):
        return mrsynth.synthesize(cohort, tmp_path / "out", **{"model": model} | settings)

    first = run()
    assert skipped(first) == [False] * 3
    assert skipped(run()) == [True] * 3
    save(cohort[0], head(7))
    first[2].output.write_bytes(first[2].output.read_bytes()[:-50])
    assert skipped(run()) == [False, True, False]
    assert skipped(run(uncertainty=tmp_path / "out")) == [False] * 3
    assert skipped(run(model=identity_model(tmp_path / "same.safetensors", pixel_mm=2.0))) == [False] * 3
    assert len(list((tmp_path / "out").iterdir())) == 6


def test_a_later_batch_replaces_no_other_inputs_result(tmp_path, cohort, model):
    earlier = mrsynth.synthesize(cohort[:2], tmp_path / "out", model=model)[0].output
    acquired = save(tmp_path / "out" / "x_ct_synthetic-t2.nii.gz", head(contrast="t2"))
    before = earlier.read_bytes(), acquired.read_bytes()
    namesakes = [save(tmp_path / "site 2" / name / "ct.nii.gz", head(9)) for name in "ax"]
    for outcome in mrsynth.synthesize(namesakes, tmp_path / "out", model=model):
        assert "not made from this input" in outcome.error
    assert (earlier.read_bytes(), acquired.read_bytes()) == before


@given(st.lists(st.from_regex(r"([aAb_]{1,3}/){0,3}(ct|a_ct)(\.nii|\.nrrd|)", fullmatch=True), max_size=9, unique=True))
def test_names_never_clash(paths):
    assert len({name.casefold() for name in distinct_names(list(map(Path, paths)))}) == len(paths)


def test_names_are_as_short_as_they_can_be():
    paths = ["x/s1/CT/DICOM", "x/s2/CT/DICOM", "x/s3/head.v2.nii.gz"]
    assert distinct_names(list(map(Path, paths))) == ["s1_CT_DICOM", "s2_CT_DICOM", "head.v2"]


def test_the_model_loads_once_and_the_next_case_is_read_meanwhile(tmp_path, cohort, model, monkeypatch):
    loads, second_read, read = [], threading.Event(), files.read_volume

    class Waiting(synthesizer.Synthesizer):
        def __init__(self, *arguments):
            loads.append(self)
            super().__init__(*arguments)

        def __call__(self, image, **settings):
            assert second_read.wait(60)
            return super().__call__(image, **settings)

    monkeypatch.setattr(synthesizer, "Synthesizer", Waiting)
    monkeypatch.setattr(files, "read_volume", lambda path: (path == cohort[1] and second_read.set()) or read(path))
    shares = []
    outcomes = mrsynth.synthesize(cohort, tmp_path / "out", model=model, progress=lambda share, _: shares.append(share))
    assert (skipped(outcomes), len(loads)) == ([False] * 3, 1)
    assert shares == sorted(shares)
    assert shares[-1] == 1


def test_wildcards_work_without_a_shell(tmp_path, cohort, model):
    assert command(tmp_path / "in put" / "*" / "ct.nii.gz", cohort[0], "-o", tmp_path / "out", "--model", model) == 0
    assert len(list((tmp_path / "out").iterdir())) == 3


def test_dicom_out_is_written_skipped_and_mended(tmp_path, model):
    source = save_series(tmp_path / "ct")

    def run():
        settings = {"model": model, "dicom": True, "uncertainty": tmp_path / "error"}
        return skipped(mrsynth.synthesize(tmp_path / "ct", tmp_path / "mr", **settings))

    assert (run(), run()) == ([False], [True])
    slices = sorted((tmp_path / "mr").iterdir())
    assert [pydicom.dcmread(path).StudyInstanceUID for path in slices] == [STUDY] * 6
    assert read_provenance(tmp_path / "error").kind == "expected error"
    slices[-1].unlink()
    assert run() == [False]
    slices[2].write_bytes(slices[2].read_bytes()[:-10])
    assert run() == [False]
    for path in source:
        edit(path, PatientID="CORRECTED")
    assert run() == [False]
    assert [pydicom.dcmread(path).PatientID for path in (tmp_path / "mr").iterdir()] == ["CORRECTED"] * 6


def test_dicom_batches_get_a_folder_each(tmp_path, cohort, model):
    save_series(tmp_path / "scan", PatientID="P1")
    assert command(tmp_path / "scan", cohort[0], "-o", tmp_path / "out", "--dicom", "--model", model) == 0
    found = {path.parent.name: pydicom.dcmread(path).PatientID for path in (tmp_path / "out").glob("*/*")}
    assert found == {"scan_synthetic-t2": "P1", "ct_synthetic-t2": ""}


def test_another_series_does_not_replace_an_export(tmp_path, model):
    save_series(tmp_path / "cd")
    save_series(tmp_path / "cd", seed=1, prefix="B", SeriesNumber=3)
    mrsynth.synthesize(tmp_path / "cd", tmp_path / "mr", model=model, dicom=True, series="2")
    with pytest.raises(MRSynthError, match="not made from this input"):
        mrsynth.synthesize(tmp_path / "cd", tmp_path / "mr", model=model, dicom=True, series="3")


def test_a_sheared_nifti_input_gets_a_format_that_holds_it(tmp_path, cohort, model, monkeypatch):
    image = head()
    image.SetDirection((1, 0, 0, 0, 0.96, 0, 0, -0.28, 1))
    monkeypatch.setattr(files, "read_volume", lambda path: image)
    with pytest.raises(MRSynthError, match="sheared"):
        mrsynth.synthesize(cohort[0], tmp_path / "t2.nii.gz", model=model)
    (outcome,) = mrsynth.synthesize(cohort[0], tmp_path / "out", model=model)
    assert sitk.ReadImage(outcome.output).GetDirection() == pytest.approx(image.GetDirection())


def test_an_unsuitable_input_needs_force(tmp_path, model, capsys):
    arguments = (save(tmp_path / "t1.nii", head(contrast="t1")), "-o", tmp_path / "t2.nii", "--model", model)
    assert command(*arguments) == 1
    assert not (tmp_path / "t2.nii").exists()
    assert command(*arguments, "--force") == 0
    assert "Forced" in capsys.readouterr().err


def test_bad_destinations_are_refused_before_any_work(tmp_path, cohort, model):
    save_series(tmp_path / "scan")
    before = {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}
    for cause, inputs, output, settings in [
        ("also an input", cohort[0], cohort[0], {}),
        ("also an input", cohort[0], "t2.nii", {"uncertainty": cohort[0]}),
        ("also an input", tmp_path / "scan", "scan", {"dicom": True}),
        ("cannot both", cohort[0], "t2.nii", {"uncertainty": tmp_path / "t2.nii"}),
        ("is a folder", cohort, "t2.nii", {}),
        ("is a folder", cohort[0], "t2.nii", {"dicom": True}),
        ("must end in", cohort[0], "t2.png", {}),
        ("not a folder", cohort, cohort[0] / "below", {}),
        ("no inputs", [], "out", {}),
    ]:
        with pytest.raises(MRSynthError, match=cause):
            mrsynth.synthesize(inputs, tmp_path / output, model=model, **settings)
    assert {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")} == before


def test_a_folder_that_cannot_be_written_is_refused(tmp_path, cohort, model, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: Path(path) != tmp_path)  # modes do not bind an administrator
    with pytest.raises(MRSynthError, match="not a folder that you may write to"):
        mrsynth.synthesize(cohort, tmp_path / "out", model=model)
