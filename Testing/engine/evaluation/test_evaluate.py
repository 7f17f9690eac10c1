import json
import pickle
import re
from unittest.mock import Mock

import numpy as np
import pytest
import SimpleITK as sitk

import mrsynth
from mrsynth import evaluate
from mrsynth.calibration import calibrate
from mrsynth.cli import main
from mrsynth.core.notices import CAUTION, FailedCheck
from mrsynth.evaluation.evaluate import cycle_check
from mrsynth.synthesis.synthesizer import Synthesizer
from mrsynth.volumes.files import read_volume, write_volume
from mrsynth.volumes.provenance import Provenance, mark_synthetic, provenance_of
from Testing.support.dicom_series import write_series
from Testing.support.models import identity_model, phantom_image
from Testing.support.motion import distance_mm, matrix_of, mirrored, moved, person, random_start

BOX = np.s_[70:80, 80:90, 14:16]  # x, y, z: white matter, at 15 and 21 mm superior


def marked(image, model="some", contrast="t2", unit=""):
    mark_synthetic(image, Provenance(model, "0123", contrast, unit=unit))
    return image


@pytest.fixture
def acquired():
    return sitk.Cast(phantom_image("t2"), sitk.sitkUInt16)


@pytest.fixture
def synthetic(acquired):
    """Right but for its unit, and for one box that is too dark by 200 acquired units."""
    image = sitk.Cast(acquired, sitk.sitkFloat32)
    image[BOX] -= 200
    return marked(image * 2.5)


@pytest.fixture
def box(acquired):
    mask = sitk.Cast(acquired * 0, sitk.sitkUInt8)
    mask[BOX] = 1
    return mask


@pytest.mark.parametrize("order", ["LPS", "AIR"])
def test_the_difference_is_signed_scaled_and_where_the_fault_is(synthetic, acquired, box, order):
    stored = marked(sitk.DICOMOrient(synthetic, order))
    result = evaluate(stored, acquired, alignment="aligned", masks={"box": box})
    expected = 200 * 2.5 * 255 / result.window[1]
    errors = sitk.DICOMOrient(result.difference, "LPS")
    assert result.difference.IsSameImageGeometryAs(stored)
    assert provenance_of(result.difference).kind == "difference"
    assert sitk.GetArrayFromImage(errors[BOX]) == pytest.approx(-expected, abs=1)  # the box moves the median a little
    assert (result.figures["box"].voxels, result.figures["box"].mae) == (200, pytest.approx(expected, abs=1))
    assert result.figures["brain"].mae < 1
    assert sorted(height for height, _ in sorted(result.slice_errors(), key=lambda row: row[1])[-2:]) == [15, 21]
    matched = sitk.GetArrayFromImage(sitk.DICOMOrient(result.acquired, "LPS"))
    assert np.allclose(matched, 2.5 * sitk.GetArrayFromImage(acquired), rtol=0.01)


def test_an_oblique_image_gives_its_difference_and_its_pictures_later_too(synthetic, acquired):
    turn = np.eye(4)
    turn[:2, :2] = np.array([[1, -1], [1, 1]]) / np.sqrt(2)
    result = evaluate(marked(moved(synthetic, turn)), moved(acquired, turn), alignment="aligned")
    others = [acquired * 0.0 + number for number in range(8)]  # they take any memory that was let go
    assert result.difference.GetSize() == others[0].GetSize()
    errors = sitk.GetArrayFromImage(result.difference)
    assert np.abs(errors[:12]).max() < 2 < 30 < -errors[14, 85, 75]


def test_it_registers_or_takes_a_transform_and_masks_follow(synthetic, acquired, box):
    start = random_start(0)
    elsewhere = moved(acquired, start)
    result = evaluate(synthetic, elsewhere, source=phantom_image("ct"), masks={"box": moved(box, start)})
    assert distance_mm(matrix_of(result.transform), start, synthetic) < 0.5
    assert result.figures["brain"].mae < 2 < 30 < result.figures["box"].mae
    again = evaluate(synthetic, elsewhere, transform=result.transform, masks={"box": moved(box, start)})
    assert again.figures["head"] == result.figures["head"]
    with pytest.raises(mrsynth.MRSynthError, match="do not overlap"):
        evaluate(synthetic, moved(acquired, random_start(0, mm=900)), alignment="aligned")


def test_a_shared_grid_is_believed_only_if_the_heads_agree(synthetic, acquired):
    assert "as stored" in evaluate(synthetic, acquired).alignment
    shifted = sitk.Resample(acquired, sitk.TranslationTransform(3, (9, 0, 0)))
    result = evaluate(synthetic, shifted)
    assert "moved it 9.0 mm" in result.alignment
    assert result.figures["brain"].mae < 2


@pytest.mark.parametrize("cut", ["cropped", "blank", "wedge"])
def test_only_what_both_scans_cover_counts(synthetic, acquired, cut):
    partial = acquired[:, :, 12:] if cut == "cropped" else sitk.Image(acquired)
    if cut != "cropped":
        partial[: 112 if cut == "blank" else 50, :, :12] = 0
    result = evaluate(synthetic, partial, alignment="aligned")
    whole, slice_voxels = result.figures["whole slices"], 128 * 112
    if cut == "wedge":  # the air beside the missing part of the head still counts
        missing = np.count_nonzero(sitk.GetArrayFromImage(calibrate(acquired).head_mask())[:12, :, :50])
        assert whole.voxels == pytest.approx(24 * slice_voxels - missing, rel=0.01)
    else:
        assert whole.voxels == 12 * slice_voxels
    assert whole.mae < 1.5
    assert not sitk.GetArrayFromImage(result.difference)[4:12, 45:85, 35:48].any()


@pytest.mark.parametrize("margin", [0, 4])
def test_air_that_the_scanner_set_to_zero_counts(synthetic, acquired, margin):
    """Some scanners keep a margin of noise round the head, and some keep none. Above the head, slices are blank."""
    head = sitk.BinaryDilate(calibrate(acquired).head_mask(), (margin, margin, 0))
    drawn, real = (sitk.ConstantPad(sitk.Mask(image, head), (0, 0, 0), (0, 0, 2)) for image in (synthetic, acquired))
    assert evaluate(marked(drawn), real, alignment="aligned").figures["whole slices"].voxels == real.GetNumberOfPixels()


def test_each_label_is_a_region_and_an_image_is_no_mask(synthetic, acquired, box):
    box[10:20, 10:20, 3] = 7
    result = evaluate(synthetic, acquired, alignment="aligned", masks={"atlas": box, "head": box * 0})
    voxels = {name: figures.voxels for name, figures in result.figures.items()}
    assert [voxels[name] for name in ("atlas", "atlas: label 1", "atlas: label 7", "head (given)")] == [
        300,
        200,
        100,
        0,
    ]
    assert "no voxels" in result.warnings[0]
    assert voxels["head"] > voxels["brain"] > 0
    with pytest.raises(mrsynth.MRSynthError, match="not a mask"):
        evaluate(synthetic, acquired, alignment="aligned", masks={"scan": acquired})


def test_each_lesion_has_the_share_of_its_contrast_that_was_kept(acquired, box):
    small, faint = np.s_[36:42, 80:86, 14:15], np.s_[60:64, 34:38, 14:15]
    box[small] = box[faint] = 1
    brain = calibrate(acquired).brain_mask()
    level = float(np.median(sitk.GetArrayFromImage(acquired)[sitk.GetArrayFromImage(brain & (box == 0)) > 0]))
    real, drawn = sitk.Cast(acquired, sitk.sitkFloat32), sitk.Cast(acquired, sitk.sitkFloat32)
    for image, shares in ((real, (2.0, 0.6, 1.01)), (drawn, (1.5, 1.1, 1.3))):
        image[BOX], image[small], image[faint] = (share * level for share in shares)
    result = evaluate(marked(drawn * 3), real, alignment="aligned", masks={"lesions": box, "own brain": brain})
    assert [lesion.kept for lesion in result.lesions] == pytest.approx([50, -25, None], abs=1)
    assert result.lesions[0].millilitres == pytest.approx(200 * 1.8 * 1.8 * 6 / 1000)
    together = (200 * 50 + 36 * 10 + 16 * 30) / (200 * 100 - 36 * 40 + 16 * 1)
    assert result.figures["lesions"].contrast_kept == pytest.approx(100 * together, abs=1)
    assert result.figures["own brain"].contrast_kept is None


def test_another_tools_image_is_scored_from_its_own_zero(synthetic, acquired):
    plain = evaluate(synthetic, acquired, alignment="aligned").figures["brain"].mae
    assert evaluate(synthetic / 2000 - 1, acquired, alignment="aligned").figures["brain"].mae < plain + 1


def test_a_ct_is_scored_in_hounsfield_units_unless_one_is_windowed():
    ct = sitk.Cast(phantom_image("ct"), sitk.sitkFloat32)
    for drawn in (marked(ct + 20, contrast="ct", unit="HU"), ct + 20):
        result = evaluate(drawn, ct, alignment="aligned")
        assert (result.unit, result.figures["head"].bone_dice) == ("HU", 1)
        assert (result.figures["head"].mae, result.difference[56, 64, 12]) == pytest.approx((20, 20))
        assert result.figures["brain"].psnr == pytest.approx(20 * np.log10(4024 / 20))
    windowed = sitk.Clamp(ct, lowerBound=0, upperBound=80)
    flat_bone = sitk.Clamp(ct, upperBound=240)
    for drawn, real in ((marked(windowed, contrast="ct"), ct), (flat_bone, ct), (ct, flat_bone)):
        result = evaluate(drawn, real, alignment="aligned")
        assert (result.unit, result.figures["head"].bone_dice) == ("grey levels", None)
        assert result.figures["head"].mae == pytest.approx(0)
    assert "saved with a window" in result.warnings[0]


def test_another_contrast_is_refused_unless_forced(synthetic, acquired):
    t1 = phantom_image("t1")
    for drawn, real in (
        (synthetic, t1),
        (synthetic, phantom_image("ct")),
        (marked(t1 * 1, contrast="t1"), acquired),
        (t1, acquired),
    ):
        with pytest.raises(FailedCheck, match="The acquired scan"):
            evaluate(drawn, real, alignment="aligned")
    assert evaluate(synthetic, t1, alignment="aligned", force=True).warnings[0].startswith("Forced: The acquired scan")


def test_a_stranger_is_refused_by_the_source_and_only_doubted_by_a_synthetic_image():
    synthetic, stranger = marked(person("t2")), person("t2", seed=1)
    with pytest.raises(FailedCheck, match="two people"):
        evaluate(synthetic, stranger, source=person("t1"))
    (doubt,) = evaluate(synthetic, stranger).warnings
    assert (doubt.code, doubt.hint.option) == ("anatomy-unverified", "source")


def test_a_mirror_image_is_refused_even_by_a_synthetic_image():
    with pytest.raises(FailedCheck, match="mirror image"):
        evaluate(marked(person("t2")), mirrored(person("t2")))


@pytest.mark.parametrize("space", ["acquired", "source", None])
def test_on_a_shared_grid_a_mask_goes_with_the_scan_that_it_was_drawn_on(synthetic, acquired, box, space):
    acquired[BOX] = 2000
    shift = sitk.TranslationTransform(3, (9, 0, 0))  # five voxels
    real, mask = (sitk.Resample(image, shift, sitk.sitkNearestNeighbor) for image in (acquired, box))
    masks = {"lesion": box if space == "source" else mask}
    result = evaluate(synthetic, real, transform=shift.GetInverse(), masks=masks, mask_space=space)
    truth = evaluate(synthetic, acquired, alignment="aligned", masks={"lesion": box})
    assert result.lesions[0].acquired == pytest.approx(truth.lesions[0].acquired, rel=0.01)
    assert [warning.code for warning in result.warnings] == ([] if space else ["mask-space"])


def test_it_takes_what_synthesize_returns(acquired, tmp_path):
    model, ct = identity_model(tmp_path / "same.safetensors"), tmp_path / "ct.nrrd"
    write_volume(phantom_image("ct"), ct)
    made = [mrsynth.synthesize(ct, model=model, **how) for how in ({}, {"target": "all"}, {"output": tmp_path / "a"})]
    one, of_all, of_file = (evaluate(result, acquired, alignment="aligned") for result in made)
    assert one.source.IsSameImageGeometryAs(acquired)
    assert one.figures == of_all.figures
    assert of_file.figures["brain"].mae == pytest.approx(one.figures["brain"].mae, rel=0.01)
    with pytest.raises(mrsynth.MRSynthError, match="holds 2 results"):
        evaluate({"t1": made[0], "t2": made[0]}, acquired)


def test_with_the_source_a_model_gains_nothing_by_leaving_slices_blank(synthetic, acquired):
    whole = evaluate(synthetic, acquired, source=phantom_image("ct"), alignment="aligned").figures["head"]
    synthetic[:, :, :8] = 0
    partial = evaluate(synthetic, acquired, source=phantom_image("ct"), alignment="aligned").figures["head"]
    assert (partial.voxels, partial.mae > whole.mae + 10) == (whole.voxels, True)


def test_single_slices_are_scored_as_stored_with_a_warning(synthetic, acquired):
    result = evaluate(marked(synthetic[:, :, 12:13]), acquired[:, :, 12:13])
    assert "too thin" in result.warnings[0]
    assert result.figures["brain"].mae < 0.01


def test_two_patients_dicom_is_refused_unless_forced(synthetic, acquired, tmp_path):
    for name, number in (("source", "111"), ("acquired", "222")):
        voxels, table = sitk.GetArrayFromImage(acquired), 6.0 * np.arange(-11.5, 12)
        write_series(tmp_path / name, voxels, table, spacing=(1.8, 1.8), Modality="MR", PatientID=number)
    scans = {"acquired": tmp_path / "acquired", "source": tmp_path / "source", "alignment": "aligned"}
    for allow in ((), "wrong-contrast"):
        with pytest.raises(FailedCheck, match="different patients") as refusal:
            evaluate(synthetic, **scans, allow=allow)
    assert pickle.loads(pickle.dumps(refusal.value)).codes == ("two-patients",)
    files = {"report": tmp_path / "a.html", "csv": tmp_path / "a.csv"}
    result = evaluate(synthetic, **scans, force=True, **files)
    assert (result.figures["brain"].mae < 1, [warning.code for warning in result.warnings]) == (True, ["two-patients"])
    for text in (*provenance_of(result.difference).warnings, *(path.read_text("utf-8") for path in files.values())):
        assert ("different patients" in text, tmp_path.name in text) == (True, False)


def test_a_notebook_shows_a_picture_and_a_table_and_wrong_types_are_named(synthetic, acquired):
    html = evaluate(synthetic, acquired, alignment="aligned")._repr_html_()
    assert [html.count(part) for part in ("<img", "<table", CAUTION, "<script", "<style")] == [1, 1, 1, 0, 0]
    for options, cause in (
        ({"acquired": sitk.GetArrayFromImage(acquired)}, "`acquired`"),
        ({"masks": [acquired]}, "`masks`"),
        ({"alignment": "elastic"}, "one of auto, rigid, affine, aligned"),
    ):
        with pytest.raises(mrsynth.MRSynthError, match=cause):
            evaluate(synthetic, **{"acquired": acquired} | options)


def test_the_cycle_check_rebuilds_the_source(tmp_path):
    model, ct = identity_model(tmp_path / "same.safetensors", has_reverse=True), phantom_image("ct")
    result = cycle_check(ct, Synthesizer(model)(ct).image, Synthesizer(model, reverse=True))
    assert provenance_of(result.synthetic).contrast == "ct"
    assert (result.window, result.warnings) == ((0, 80), ())
    rebuilt, real = (sitk.GetArrayFromImage(image)[12, 64, 40].clip(0, 80) for image in (result.synthetic, ct))
    assert result.difference[40, 64, 12] == pytest.approx((rebuilt - real) * 255 / 80, abs=1e-3)


@pytest.fixture
def files(tmp_path, synthetic, acquired, box):
    images = {"synthetic": marked(synthetic, "<script>"), "t2": acquired, "t1": phantom_image("t1"), "box": box}
    for name, image in images.items():
        write_volume(image, tmp_path / f"Doe {name}.nrrd")
    return {name: str(tmp_path / f"Doe {name}.nrrd") for name in images}


def test_the_command_gives_json_csv_a_map_and_a_page_without_names(files, tmp_path, capsys):
    page, table, errors = (tmp_path / name for name in ("page.html", "table.csv", "errors.nii.gz"))
    options = ["--report", page, "--csv", table, "--difference", errors, "--source", files["t1"], "--json"]
    masks = ["--mask", files["box"], "--mask", f"<b>={files['box']}"]
    assert main(["evaluate", files["synthetic"], files["t2"], *masks, *map(str, options)]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert list(printed["regions"]) == ["head", "brain", "whole slices", "mask 1", "<b>"]
    assert printed["regions"]["mask 1"]["mae"] == pytest.approx(
        -sitk.GetArrayFromImage(read_volume(errors)[BOX]).mean()
    )
    html, text = page.read_text("utf-8"), table.read_text("utf-8")
    assert str(printed["regions"]["head"]["mae"]) in text
    assert printed["scale"] in text
    for plane in ("Axial", "Coronal", "Sagittal"):
        assert html.count(f'alt="{plane} slice" src') == 1 < html.count(f'alt="{plane} slice" hidden')
    assert html.index(CAUTION) < html.index("SSIM") < html.index("<img") < html.index("<table") < html.index("<svg")
    assert set(re.findall(r'(?:src|href)="(\w+)', html)) == {"data"}
    assert (html.count("<script"), html.count("&lt;script&gt;"), html.count("<td>&lt;b&gt;")) == (1, 1, 3)
    assert "Doe" not in re.sub(r"base64,[^\"]*", "", html)
    assert "Doe" not in text


def test_wrong_files_are_refused_and_inputs_are_kept(files, tmp_path):
    (tmp_path / "not.tfm").write_text("text")
    for arguments, options, cause in (
        (("synthetic", "t1"), {}, "The acquired scan"),
        (("t2", "synthetic"), {}, "itself synthetic"),
        (("synthetic", "t2"), {"difference": files["t2"]}, "also an input"),
        (("synthetic", "t2"), {"difference": files["t1"]}, "exists"),
        (("synthetic", "t2"), {"report": tmp_path / "not.tfm" / "page.html"}, "not a folder"),
        (("synthetic", "t2"), {"report": files["box"]}, "ends in .html"),
        (("synthetic", "t2"), {"transform": tmp_path / "not.tfm"}, "not an ITK transform"),
    ):
        with pytest.raises(mrsynth.MRSynthError, match=cause):
            evaluate(*(files[name] for name in arguments), **options)


def test_nothing_is_replaced_unasked_and_all_appear_or_none(synthetic, acquired, tmp_path, monkeypatch):
    paths = {"report": tmp_path / "a.html", "csv": tmp_path / "a.csv", "difference": tmp_path / "a.nii"}
    small = marked(synthetic[:, :, 12:13]), acquired[:, :, 12:13]
    with monkeypatch.context() as patch:
        patch.setattr("mrsynth.evaluation.evaluate.case_page", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            evaluate(*small, **paths)
    assert not list(tmp_path.iterdir())
    evaluate(*small, **paths)
    paths["report"].write_text("mine")
    for name, path in paths.items():
        with pytest.raises(mrsynth.MRSynthError, match="exists"):
            evaluate(*small, **{name: path})
    evaluate(*small, **paths, overwrite=True)
    assert "SSIM" in paths["report"].read_text("utf-8")
