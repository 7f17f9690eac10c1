import json
import re

import numpy as np
import pytest
import SimpleITK as sitk

import mrsynth
from mrsynth.cli import main
from mrsynth.evaluation.comparison import compare_images, contrast_doubt, cycle_check
from mrsynth.synthesis.synthesizer import Synthesizer
from mrsynth.volumes.files import read_volume, write_volume
from mrsynth.volumes.provenance import Provenance, mark_synthetic, provenance_of
from Testing.models import identity_model, phantom_image
from Testing.motion import distance_mm, matrix_of, moved, random_start

BOX = np.s_[70:80, 80:90, 14:16]  # x, y, z: white matter, at 15 and 21 mm superior


def marked(image, model="some", contrast="t2"):
    mark_synthetic(image, Provenance(model, "0123", contrast))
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
    result = compare_images(stored, acquired, alignment="aligned", masks={"box": box})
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


def test_it_registers_or_takes_a_transform_and_masks_follow(synthetic, acquired, box):
    start = random_start(0)
    elsewhere = moved(acquired, start)
    result = compare_images(synthetic, elsewhere, phantom_image("ct"), masks={"box": moved(box, start)})
    assert distance_mm(matrix_of(result.transform), start, synthetic) < 0.5
    assert result.figures["brain"].mae < 2 < 30 < result.figures["box"].mae
    again = compare_images(synthetic, elsewhere, alignment=result.transform)
    assert again.figures["head"] == result.figures["head"]
    with pytest.raises(mrsynth.MRSynthError, match="do not overlap"):
        compare_images(synthetic, moved(acquired, random_start(0, mm=900)), alignment="aligned")


def test_a_shared_grid_is_believed_only_if_the_heads_agree(synthetic, acquired):
    assert "as stored" in compare_images(synthetic, acquired, alignment="auto").alignment
    shifted = sitk.Resample(acquired, sitk.TranslationTransform(3, (9, 0, 0)))
    result = compare_images(synthetic, shifted, alignment="auto")
    assert "moved it 9.0 mm" in result.alignment
    assert result.figures["brain"].mae < 2


@pytest.mark.parametrize("cut", ["cropped", "blank", "wedge"])
def test_only_what_both_scans_cover_counts(synthetic, acquired, cut):
    partial = acquired[:, :, 12:] if cut == "cropped" else sitk.Image(acquired)
    if cut != "cropped":
        partial[: 112 if cut == "blank" else 50, :, :12] = 0
    everything = sitk.Cast(acquired * 0 + 1, sitk.sitkUInt8)
    result = compare_images(synthetic, partial, alignment="aligned", masks={"all": everything})
    assert result.figures["all"].voxels == pytest.approx(128 * 12 * (112 + (62 if cut == "wedge" else 0)), rel=0.01)
    assert result.figures["all"].mae < 1
    assert not sitk.GetArrayFromImage(result.difference)[:12, 10:-10, 10:50].any()


def test_each_label_is_a_region_and_an_image_is_no_mask(synthetic, acquired, box):
    box[10:20, 10:20, 3] = 7
    result = compare_images(synthetic, acquired, alignment="aligned", masks={"atlas": box, "head": box * 0})
    voxels = {name: figures.voxels for name, figures in result.figures.items()}
    assert (voxels["atlas: label 1"], voxels["atlas: label 7"], voxels["head (given)"]) == (200, 100, 0)
    assert voxels["head"] > voxels["brain"] > 0
    assert "no voxels" in result.warnings[0]
    with pytest.raises(mrsynth.MRSynthError, match="not a mask"):
        compare_images(synthetic, acquired, alignment="aligned", masks={"scan": acquired})


def test_another_contrast_is_doubted(synthetic, acquired):
    assert not contrast_doubt(synthetic, acquired)
    assert "fluid looks dark" in contrast_doubt(synthetic, phantom_image("t1"))
    assert "is a CT" in contrast_doubt(synthetic, phantom_image("ct"))
    assert "fluid looks bright" in contrast_doubt(marked(phantom_image("t1"), contrast="t1"), acquired)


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
    assert (html.count("<img"), html.count("<svg")) == (4, 1)
    assert set(re.findall(r'(?:src|href)="(\w+)', html)) == {"data"}
    assert not re.search("Doe|<script>|<b>", re.sub(r"base64,[^\"]*", "", html))
    assert "Doe" not in text


def test_wrong_files_are_refused_and_inputs_are_kept(files, tmp_path):
    (tmp_path / "not.tfm").write_text("text")
    for arguments, options, cause in (
        (("synthetic", "t1"), {}, "fluid looks dark"),
        (("t2", "synthetic"), {}, "Give it first"),
        (("synthetic", "t2"), {"difference": files["t2"]}, "also an input"),
        (("synthetic", "t2"), {"report": files["box"]}, "ends in .html"),
        (("synthetic", "t2"), {"transform": tmp_path / "not.tfm"}, "not an ITK transform"),
    ):
        with pytest.raises(mrsynth.MRSynthError, match=cause):
            mrsynth.evaluate(*(files[name] for name in arguments), **options)
    assert mrsynth.evaluate(files["synthetic"], files["t1"], force=True, alignment="aligned").figures["brain"].mae > 20
