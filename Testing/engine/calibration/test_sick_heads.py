"""However ill a head is, all of its brain is kept, its level is normal brain's, and nothing else is blamed."""

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from mrsynth.calibration import calibrate, wrong_contrast
from mrsynth.calibration.morphology import erode
from mrsynth.core.contrasts import Contrast
from mrsynth.models.catalogue import find_model
from mrsynth.synthesis.suitability import judge_sources
from mrsynth.testing.phantom import NOISE, TISSUES
from Testing.support.scans import SHAPE, SPACING, brain_of, drawn, head_of, image_of, with_face

array = sitk.GetArrayFromImage
BRAIN = brain_of()
UP, BACK, LEFT = (
    (index - (size - 1) / 2) * mm for index, size, mm in zip(np.indices(SHAPE), SHAPE, SPACING, strict=True)
)
DEPTH = ndimage.distance_transform_edt(BRAIN, SPACING)
DEPTH_IN_SLICE = np.array([ndimage.distance_transform_edt(plane, SPACING[1:]) for plane in BRAIN])
SKULL = drawn("ct") > 500
WHITE_NOISE = np.random.default_rng(0).standard_normal(SHAPE)
MODELS = {"ct": "ct-t2", "t1": "t1-t2", "t2": "t2-t1", "flair": "t1-t2"}


def judged(voxels, contrast="ct"):
    """The calibration, the share of the brain that would be drawn, and the codes of what is said."""
    scan = calibrate(image_of(voxels), Contrast(contrast))
    verdict = judge_sources([scan], find_model(MODELS[contrast]).description)
    return scan, verdict.head.fine_mask(SHAPE)[BRAIN].mean(), [notice.code for notice in verdict.notices]


def level_of(contrast):
    return calibrate(image_of(drawn(contrast))).level


def with_ventricles(contrast, share):
    fluid = np.abs(TISSUES["fluid"][contrast] + NOISE[contrast] * WHITE_NOISE)
    return np.where(np.quantile(DEPTH[BRAIN], 1 - share) < DEPTH, fluid, drawn(contrast))


@pytest.mark.parametrize(
    ("where", "hu"),
    [
        (SKULL & (BACK < 5) & (UP > -30), 35),
        (SKULL & (LEFT > 30) & (UP > -30), 35),
        (SKULL & (np.abs(LEFT) > 40) & (UP > -30), 35),
        (SKULL & (UP > 0), 35),
        (BRAIN & (DEPTH_IN_SLICE < 12) & (UP > -30), 85),
        (BRAIN & (DEPTH_IN_SLICE < 20) & (BACK < 0) & (UP > -30), -1000),
    ],
    ids=["bifrontal craniectomy", "one side", "both sides", "vault", "subdurals", "air"],
)
def test_surgery_and_collections_cost_no_brain(where, hu):
    scan, kept, said = judged(np.where(where, hu + 3 * WHITE_NOISE, with_face(drawn("ct"))))

    assert scan.head.fine_mask(SHAPE)[BRAIN & ~where].all()
    assert kept > 0.98
    assert scan.level == pytest.approx(level_of("ct"), abs=3)
    assert not said


def test_a_sunken_flap_is_not_blamed_on_the_header():
    hu = np.where((LEFT > 35) & (UP > 0) & head_of(), np.where(LEFT < 41, 35, -1000), with_face(drawn("ct")))

    assert judged(hu)[2] == []


def test_wide_collections_of_fluid_hardly_move_the_level():
    hu = np.where(BRAIN, np.where(DEPTH < 15, 12, 32) + 5 * WHITE_NOISE, drawn("ct"))

    assert calibrate(image_of(hu)).level == pytest.approx(32, abs=2)


def test_a_water_phantom_is_no_stripped_brain():
    assert judged(np.where(np.hypot(BACK, LEFT) < 90, 3 * WHITE_NOISE, -1000))[2] == ["no-head"]


@settings(max_examples=8)
@given(st.sampled_from([("ct", -1024), ("ct", 0), ("t1", 0), ("t2", 0)]), st.integers(3, 12))
def test_an_empty_slice_is_filled_in_and_named(contrast_and_value, index):
    contrast, value = contrast_and_value
    voxels = drawn(contrast)
    voxels[index] = value

    scan, kept, said = judged(voxels, contrast)

    assert (kept, scan.empty_slices, said) == (1, (index,), ["empty-slices"])
    np.testing.assert_allclose(array(scan.image)[index], voxels[[index - 1, index + 1]].mean(axis=0), atol=1e-3)
    np.testing.assert_array_equal(np.delete(array(scan.image), index, 0), np.delete(voxels, index, 0))


def test_a_long_gap_is_left_blank_and_the_brain_beyond_it_kept():
    hu = drawn("ct")
    hu[10:13] = -1000

    scan, _, said = judged(hu)

    mask = array(scan.head_mask()) > 0
    assert said == ["empty-slices"]
    assert not mask[10:13].any()
    assert mask[13:][BRAIN[13:]].all()


def test_empty_slices_beyond_the_head_are_no_gap():
    assert calibrate(image_of(np.pad(drawn("t1"), ((2, 2), (0, 0), (0, 0))))).empty_slices == ()


@pytest.mark.parametrize("share", [0.3, 0.55, 0.7])
@pytest.mark.parametrize("offset", [0, 1024])
def test_the_level_of_a_ct_is_the_mantles_however_wide_the_ventricles(share, offset):
    scan, kept, said = judged(with_ventricles("ct", share) + offset)

    assert TISSUES["white"]["ct"] < scan.zero + scan.level - offset < TISSUES["grey"]["ct"] + 1
    assert (kept, said) == (1, [])


@settings(max_examples=10)
@given(st.floats(7, 22), st.floats(0, 2 * np.pi), st.floats(0, 30))
def test_an_infarct_of_up_to_half_the_brain_leaves_the_level_of_a_ct_alone(loss, direction, margin):
    infarct = BRAIN & (LEFT * np.cos(direction) + BACK * np.sin(direction) > margin)

    scan = calibrate(image_of(drawn("ct") - loss * infarct))

    assert scan.level == pytest.approx(level_of("ct"), abs=1.2)


@pytest.mark.parametrize("share", [0.25, 0.55])
@pytest.mark.parametrize(("contrast", "other"), [("t1", "t2"), ("t2", "t1"), ("flair", "t2")])
def test_wide_ventricles_change_neither_the_unit_nor_the_contrast_of_an_mr(contrast, other, share):
    voxels = with_ventricles(contrast, share)

    scan, kept, said = judged(voxels, contrast)

    low, high = sorted(TISSUES[tissue][contrast] for tissue in ("grey", "white"))
    assert 0.9 * low < scan.level < 1.1 * high
    assert (kept, said) == (1, [])
    assert wrong_contrast(calibrate(image_of(voxels), Contrast(other)), Contrast(other))


@pytest.mark.parametrize(("contrast", "factor"), [("t1", 0.55), ("t2", 1.9)])
def test_an_infarcted_hemisphere_leaves_the_unit_of_an_mr_alone(contrast, factor):
    voxels = np.where(BRAIN & (LEFT > 5), factor * drawn(contrast), drawn(contrast))

    assert judged(voxels, contrast)[0].level == pytest.approx(level_of(contrast), rel=0.08)


@pytest.mark.parametrize(("contrast", "skull"), [("t2", 180), ("t1", 1300)], ids=["dark", "fatty marrow"])
def test_a_thick_skull_is_not_taken_for_the_mantle_round_wide_ventricles(contrast, skull):
    thick = head_of() & erode(head_of(), 2) & ~erode(head_of(), 11)

    scan = calibrate(image_of(np.where(thick, skull + 10 * WHITE_NOISE, drawn(contrast))), Contrast(contrast))

    assert scan.level == pytest.approx(level_of(contrast), rel=0.2)


@pytest.mark.parametrize("hu", [-850, -500, -220])
def test_hair_and_cloth_on_the_scalp_are_not_the_head(hu):
    distance = ndimage.distance_transform_edt(~head_of(), SPACING)
    hair = (distance > 0) & (distance < 20) & (BACK > 20)

    scan = calibrate(image_of(np.where(hair, hu + 10 * WHITE_NOISE, drawn("ct"))))

    assert not array(scan.head_mask())[hair & (distance > 5) & (np.abs(UP) < 50)].any()


@pytest.mark.parametrize(("hu", "gap"), [(1500, 8), (250, 0)], ids=["a frame on its pin", "a pad"])
def test_a_dense_object_on_the_skin_is_not_the_head(hu, gap):
    distance = np.array([ndimage.distance_transform_edt(~plane, SPACING[1:]) for plane in head_of()])
    front = (distance > 0) & (distance < gap + 15) & (BACK < 0) & (np.abs(UP - 20) < 20)
    block, pin = front & (distance > gap) & (np.abs(LEFT - 30) < 12), front & (np.abs(LEFT - 30) < 2)
    with_fat = np.where(head_of() & ~BRAIN & ~SKULL, -90, drawn("ct"))

    mask = array(calibrate(image_of(np.where(block | pin, hu, with_fat))).head_mask()) > 0

    assert not mask[block & (distance > 5)].any()
    assert mask[BRAIN | SKULL].all()
