import io
import os
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import torch
from PIL import Image

import mrsynth
from mrsynth import calibration
from mrsynth.cli import main
from mrsynth.core.errors import OUT_OF_MEMORY, MRSynthError
from mrsynth.outputs import Occupied
from mrsynth.synthesis import synthesizer
from mrsynth.volumes import files
from mrsynth.volumes.files import read_provenance, read_volume, write_volume
from Testing.support.dicom_series import scanned, write_series
from Testing.support.file_limit import little_room
from Testing.support.models import identity_model
from Testing.support.synthesis_cases import command, contents, head, save, save_series, skipped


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


def test_an_unsuitable_input_needs_its_code_allowed(tmp_path, model, capsys):
    arguments = (save(tmp_path / "t1.nii", head(contrast="t1")), "-o", tmp_path / "t2.nii", "--model", model)
    assert command(*arguments) == 1
    assert not (tmp_path / "t2.nii").exists()
    code = capsys.readouterr().err.split("add --allow ")[1].strip()
    assert command(*arguments, "--allow", "two-patients") == 1
    assert command(*arguments, "--allow", code) == 0
    assert "Forced" in capsys.readouterr().err
    assert [warning.code for warning in read_provenance(tmp_path / "t2.nii").warnings] == [code]


def test_bad_destinations_are_refused_before_any_work(tmp_path, cohort, model):
    save_series(tmp_path / "scan")
    before = contents(tmp_path)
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
    assert contents(tmp_path) == before


def test_a_folder_that_cannot_be_written_is_refused_before_reading(tmp_path, cohort, model, monkeypatch):
    monkeypatch.setattr(files, "read_scan", pytest.fail)
    with little_room(0), pytest.raises(MRSynthError, match="Cannot write"):
        mrsynth.synthesize(cohort, tmp_path / "out", model=model)


def edited(image):
    image[20, 20, 3] = 7
    return image


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_a_named_file_is_skipped_if_done_and_otherwise_kept(tmp_path, cohort, model, suffix):
    acquired, image, error, copy = (tmp_path / f"{name}{suffix}" for name in ("t2", "image", "error", "copy"))
    save(acquired, head(contrast="t2"))
    mrsynth.synthesize(cohort[1], image, uncertainty=error, model=model)
    for _ in range(2):
        mrsynth.convert(cohort[1], copy)
    write_volume(edited(read_volume(image)), image)
    before = contents(tmp_path)
    assert skipped(mrsynth.synthesize(cohort[1], image, uncertainty=error, model=model)) == [True]
    for path in (acquired, image, error, copy):
        with pytest.raises(Occupied):
            mrsynth.synthesize(cohort[0], path, model=model)
    for path in (acquired, image):
        with pytest.raises(Occupied):
            mrsynth.synthesize(cohort[0], tmp_path / "new.nrrd", uncertainty=path, model=model)
        with pytest.raises(Occupied):
            mrsynth.convert(cohort[0], path)
    assert contents(tmp_path) == before
    assert command(cohort[0], "-o", acquired, "--model", model, "--overwrite") == 0
    assert main(["convert", str(acquired), "-o", str(error), "--overwrite"]) == 0
    assert read_provenance(error).kind == "image"


def test_the_image_and_its_error_appear_together_or_not_at_all(tmp_path, cohort, model):
    settings = {"output": tmp_path / "small.nii.gz", "uncertainty": tmp_path / "large.nrrd", "model": model}
    mrsynth.synthesize(cohort[0], **settings)
    before = contents(tmp_path)
    with little_room(head().GetNumberOfPixels() * 4 + 400), pytest.raises(MRSynthError) as refusal:
        mrsynth.synthesize(cohort[1], **settings, overwrite=True)
    assert str(refusal.value) == f"Cannot write {tmp_path / 'large.nrrd'}: File too large."
    assert contents(tmp_path) == before


def test_too_little_memory_is_one_line(tmp_path, cohort, model, monkeypatch, capsys):
    for allocate in (lambda: np.empty(2**60, "u1"), lambda: sitk.Image([2**19] * 3, 1), lambda: torch.empty(2**58)):
        monkeypatch.setattr(calibration, "calibrate", lambda *_, allocate=allocate: allocate())
        assert command(cohort[0], "-o", tmp_path / "out.nrrd", "--model", model) == 1
        assert capsys.readouterr().err == f"mrsynth: {OUT_OF_MEMORY}\n"


def test_several_targets_come_from_one_pass_and_get_a_series_each(tmp_path, monkeypatch, capsys):
    model = identity_model(tmp_path / "three.safetensors", "ct", "t2+t1+pd")
    passes, run = [], synthesizer.SliceRunner.__call__
    monkeypatch.setattr(synthesizer.SliceRunner, "__call__", lambda *given: passes.append(1) or run(*given))
    save_series(tmp_path / "ct")
    common = (tmp_path / "ct", "--model", model, "--dicom", "-o")
    for _ in range(2):
        assert command(*common, tmp_path / "all", "--target", "all", "--uncertainty", tmp_path / "all") == 0
    names = [Path(line).name for line in capsys.readouterr().out.splitlines()]
    assert (names, len(passes)) == ([f"ct_synthetic-{target}" for target in ("t2", "t1", "pd")] * 2, 1)
    headers = [pydicom.dcmread(path) for path in (tmp_path / "all").glob("*/synthetic-0001.dcm")]
    assert len({one.SeriesNumber for one in headers}) == len({one.SeriesInstanceUID for one in headers}) == 6

    assert command(*common, tmp_path / "one", "--target", "T1") == 0
    assert sitk.Hash(read_volume(tmp_path / "one")) == sitk.Hash(read_volume(tmp_path / "all" / "ct_synthetic-t1"))
    first = contents(tmp_path / "one")
    assert command(*common, tmp_path / "one", "--target", "t2", "--overwrite") == 0
    assert first.items() < contents(tmp_path / "one").items()
    assert read_provenance(tmp_path / "one" / "ct_synthetic-t2").contrast == "t2"
    assert command(*common, tmp_path / "none", "--target", "flair") == 1
    assert "makes t2, t1, pd, and not flair" in capsys.readouterr().err


def test_a_further_source_must_be_another_scan_of_the_same_patient(tmp_path, capsys):
    model = identity_model(tmp_path / "two.safetensors", "t1+t2", "flair")

    def series(folder, contrast, **attributes):
        voxels = sitk.GetArrayFromImage(head(contrast=contrast))
        table = np.arange(len(voxels)) * 8.0
        return write_series(tmp_path / folder, voxels, table, spacing=(3.6, 3.6), Modality="MR", **attributes)

    def refusal(*options):
        status = command(tmp_path / "cd", "--series=2", "--model", model, "-o", tmp_path / "out", *options)
        return capsys.readouterr().err if status else ""

    series("cd", "t1")
    series("cd", "t2", prefix="B", SeriesNumber=3)
    series("stranger", "t2", PatientID="OTHER-7")
    same_folder = (f"--with=t2={tmp_path / 'cd'}", "--registration=none")
    assert "t2" in refusal()
    assert "same name twice: t2" in refusal("--with=t2=a", "--with=T2=b")
    with pytest.raises(SystemExit):
        refusal("--with=t2.nii")
    assert "is not NAME=VALUE" in capsys.readouterr().err
    assert "different patients" in refusal(f"--with=t2={tmp_path / 'stranger'}")
    assert "--with-series t2=" in refusal(*same_folder)
    assert "the same scan" in refusal(*same_folder, "--with-series=t2=2")
    assert not (tmp_path / "out").exists()
    assert not refusal(*same_folder, "--with-series=t2=3")
    result = read_volume(tmp_path / "out" / "cd_synthetic-flair.nii.gz")
    pairs = [sitk.GetArrayFromImage(image).ravel() for image in (result, head(contrast="t2"), head(contrast="t1"))]
    _, with_t2, with_t1 = np.corrcoef(pairs)[0]
    assert with_t2 > max(with_t1, 0.9)  # the model passes its last source through

    settings = {"model": model, "series": "2", "registration": "none", "force": True}
    forced = mrsynth.synthesize(tmp_path / "cd", further={"T2": tmp_path / "stranger"}, **settings)
    assert forced.warnings[0].code == "two-patients" and "stranger" not in forced.warnings[0]
    with pytest.raises(Occupied):
        further = {"T2": read_volume(tmp_path / "stranger") * 2}
        mrsynth.synthesize(tmp_path / "cd", tmp_path / "out", further=further, **settings)


def test_a_windowed_ct_is_not_exported_as_dicom(tmp_path, monkeypatch):
    source = save(tmp_path / "t1.nrrd", head(contrast="t1"))
    windowed = identity_model(tmp_path / "windowed.safetensors", "t1", "ct")
    true = identity_model(tmp_path / "true.safetensors", "t1", "ct", target_scale="ct-hu")
    for model, label in ((windowed, "WINDOWED CT"), (true, "CT")):
        mrsynth.synthesize(source, tmp_path / "ct.nii.gz", model=model, overwrite=True)
        assert read_provenance(tmp_path / "ct.nii.gz").label == label
    mrsynth.synthesize(source, tmp_path / "true", model=true, dicom=True)
    assert sitk.GetArrayFromImage(read_volume(tmp_path / "true"))[0, 0, 0] == -1000
    monkeypatch.setattr(files, "read_scan", pytest.fail)
    with pytest.raises(MRSynthError, match="windowed CT"):
        mrsynth.synthesize(source, tmp_path / "windowed", model=windowed, dicom=True)


def test_a_notebook_gets_the_same_image_without_files(tmp_path, cohort, model):
    image = read_volume(cohort[0])  # NIfTI rounds the voxel size, and bfloat16 would magnify the difference
    result = mrsynth.synthesize(image, model=model, uncertainty=True)
    (outcome,) = mrsynth.synthesize(image, tmp_path / "out", model=model)
    others = [read_volume(outcome.output), mrsynth.synthesize(cohort[0], model=model, target="all")["t2"].image]
    for other in others:
        assert np.array_equal(sitk.GetArrayFromImage(other), sitk.GetArrayFromImage(result.image))
    assert not image.GetMetaDataKeys()
    with Image.open(io.BytesIO(result._repr_png_())) as picture:
        assert picture.width > 2 * picture.height
    with pytest.raises(Occupied):
        mrsynth.synthesize(head(1), tmp_path / "out", model=model)
    assert {"synthesize", "register", "evaluate", "train"} <= set(dir(mrsynth))


def test_several_targets_show_as_one_picture(tmp_path):
    loaded = mrsynth.Synthesizer(identity_model(tmp_path / "three.safetensors", "ct", "t2+t1+pd"))
    results = mrsynth.synthesize(head(), model=loaded, target="all")
    assert isinstance(results, mrsynth.Syntheses) and list(results["t1"].outputs) == [mrsynth.OutputKind.IMAGE]
    three, one = (Image.open(io.BytesIO(shown._repr_png_())) for shown in (results, results["t1"]))
    assert three.width == pytest.approx(2 * one.width, rel=0.02)


def test_a_synthesizer_checks_its_input_as_the_verb_does(model):
    loaded, voxels = mrsynth.Synthesizer(model), sitk.GetArrayFromImage(head()).astype(np.float32)
    voxels[:, :2] = np.nan
    resliced = sitk.GetImageFromArray(voxels)
    resliced.CopyInformation(head())
    assert sitk.Hash(loaded(resliced).image) == sitk.Hash(mrsynth.synthesize(resliced, model=model).image)
    with pytest.raises(MRSynthError, match="3 values a voxel"):
        loaded(sitk.Compose([head()] * 3))
    with pytest.raises(MRSynthError):
        loaded(sitk.Cast(head() > 0, sitk.sitkLabelUInt8))


def test_an_unknown_orientation_stays_on_the_result(tmp_path, model):
    image = nibabel.Nifti1Image(sitk.GetArrayFromImage(head()).T, None)
    image.header.set_zooms(head().GetSpacing())
    image.to_filename(tmp_path / "ct.nii")
    mrsynth.synthesize(tmp_path / "ct.nii", tmp_path / "t2.nii.gz", model=model)
    assert "no-orientation" in [warning.code for warning in read_provenance(tmp_path / "t2.nii.gz").warnings]


def test_a_wrong_argument_gets_a_plain_error(model):
    for cause, inputs, settings in [
        ("not ndarray", np.zeros((4, 4, 4)), {}),
        ("not NoneType", None, {}),
        (r"inputs\[0\]` must be a path, not Image", [head()], {"output": "out"}),
        ("`output` must be a path, not int", head(), {"output": 3}),
        ("`uncertainty` must be a path, not bool", head(), {"output": "out", "uncertainty": True}),
        ("need an `output`", head(), {"dicom": True}),
        ("`further` must be a dictionary", head(), {"further": ["t2.nii"]}),
        ("`target` must be text", head(), {"target": 2}),
        ("rigid, affine, none", head(), {"registration": "elastic"}),
    ]:
        with pytest.raises(MRSynthError, match=cause):
            mrsynth.synthesize(inputs, model=model, **settings)


def test_notices_from_reading_reach_the_user(tmp_path, model, caplog):
    save_series(tmp_path / "cd")
    save_series(tmp_path / "cd", prefix="B", SeriesNumber=3, Modality="MR")
    assert command(tmp_path / "cd", "-o", tmp_path / "out.nrrd", "--model", model) == 0
    assert "series 2" in caplog.text


def test_scans_can_be_read_and_calibrated_while_torch_is_half_imported(tmp_path, model):
    """SciPy looks into a module named torch if there is one, and another thread may have only begun to fill it."""
    script = """
import pathlib, sys, types
from mrsynth.calibration import calibrate
from mrsynth.synthesis import sources
sys.modules["torch"] = types.ModuleType("torch")
for path in sys.argv[1:]:
    calibrate(sources.read_sources(sources.GivenScan(pathlib.Path(path), sources.Contrast("ct")), [], ()).image)
"""
    save_series(tmp_path / "ct")
    scans = [tmp_path / "ct", save(tmp_path / "t1.nii.gz", head(contrast="t1"))]
    subprocess.run([sys.executable, "-c", script, *scans], check=True)


def test_the_command_prints_everything_before_its_quick_exit(tmp_path):
    model = identity_model(tmp_path / "mine.safetensors")
    words = [sys.executable, "-m", "mrsynth", "models", model, "--terms", "Ours alone."]
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    assert "Ours alone." in subprocess.run(words, env=buffered, check=True, capture_output=True, text=True).stdout
