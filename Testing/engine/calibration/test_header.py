import numpy as np
import pytest
import SimpleITK as sitk

from mrsynth.calibration import calibrate, modality_of, wrong_contrast
from mrsynth.calibration.header import BODY_PART_KEY, MODALITY_KEY, declares_head
from mrsynth.core.contrasts import CT, MR, Contrast
from Testing.support.scans import brain_of, drawn, head_of, image_of


def declared(voxels, key, value):
    image = image_of(voxels)
    image.SetMetaData(key, value)
    return image


@pytest.mark.parametrize("modality", [CT, MR])
@pytest.mark.parametrize("expected", [None, CT, MR])
def test_the_headers_modality_settles_what_the_voxels_leave_open(modality, expected):
    image = declared(drawn("ct") * brain_of(), MODALITY_KEY, modality.name)

    assert calibrate(image, expected).modality is modality_of(image, expected) is modality


def test_a_picture_of_a_ct_that_kept_its_header_is_neither_hu_nor_mr():
    scan = calibrate(declared(drawn("ct").clip(0, 80) * 3, MODALITY_KEY, "CT"))

    assert "no CT in Hounsfield units" in wrong_contrast(scan, Contrast("ct"))
    assert "is a CT" in wrong_contrast(scan, Contrast("t1"))


@pytest.mark.parametrize(
    ("part", "is_head"),
    [("HEAD", True), ("BRAIN ", True), ("HEADNECK", True), ("ABDOMEN", False), ("KNEE", False), ("LSPINE", False)]
    + [(part, None) for part in ("", "NECK", "CSPINE", "WHOLEBODY", "NECKCHEST", "ORBIT")],
)
def test_only_a_body_part_far_from_the_head_rules_a_head_out(part, is_head):
    assert declares_head(declared(drawn("ct"), BODY_PART_KEY, part)) is is_head


@pytest.mark.parametrize("air_too", [False, True])
@pytest.mark.parametrize("cupping", [0, 120])
def test_a_cone_beam_ct_is_taken_as_it_is(air_too, cupping):
    _, rows, columns = np.indices(head_of().shape)
    shading = -150 + cupping * (np.hypot((rows - 48) / 40, (columns - 42) / 32) ** 2).clip(max=1)
    voxels = drawn("ct") + np.where(head_of(), shading, -150 * air_too)
    image = image_of(voxels)

    scan = calibrate(image, Contrast("cbct"))

    assert (scan.modality, scan.zero) == (CT, 0)
    assert scan.image is image
    assert wrong_contrast(scan, Contrast("cbct")) is None
    assert np.mean((sitk.GetArrayFromImage(scan.head_mask()) > 0) == head_of()) > 0.98


def test_a_cone_beam_ct_is_no_ct_in_hu_and_an_mr_no_cone_beam_ct():
    assert wrong_contrast(calibrate(image_of(drawn("ct") - 150 * head_of()), Contrast("ct")), Contrast("ct"))
    assert wrong_contrast(calibrate(image_of(2 * drawn("t1")), Contrast("cbct")), Contrast("cbct"))
