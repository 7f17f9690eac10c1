import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mrsynth.calibration import calibrate, modality_of, wrong_contrast
from mrsynth.calibration.morphology import dilate, erode
from mrsynth.core.contrasts import CT, MR, Contrast
from mrsynth.core.errors import MRSynthError
from mrsynth.testing.phantom import TISSUES
from Testing.support.models import phantom_image, with_voxels
from Testing.support.scans import as_mp2rage, brain_of, corners, drawn, head_of, image_of, standardised, with_trunk

array = sitk.GetArrayFromImage
mr_contrasts = st.sampled_from(["t1", "t2", "flair"])
HEAD, BRAIN = head_of(), brain_of()
FACE = np.zeros_like(HEAD)
FACE[:6, :14] = True


def calibrated(voxels, expected=None):
    return calibrate(image_of(voxels), expected)


def dice(image, mask):
    found = array(image) > 0
    return 2 * (found & mask).sum() / (found.sum() + mask.sum())


@pytest.mark.parametrize("contrast", ["ct", "t1", "t2", "flair"])
def test_a_clean_scan_is_left_as_it_is(contrast):
    image = image_of(drawn(contrast))

    scan = calibrate(image)

    assert scan.image is image
    assert scan.modality is modality_of(image) is Contrast(contrast).modality
    assert (scan.zero, scan.stripped, scan.windowed, scan.head.cut) == (0, False, False, False)
    assert dice(scan.head_mask(), HEAD) > 0.95
    assert dice(scan.brain_mask(), BRAIN) > 0.9


def test_holder_table_and_padding_are_not_the_head():
    image = phantom_image(shape=(12, 150, 130), spacing=(10.0, 1.8, 1.8))
    hu = array(image)
    head = hu > -500
    right_edge = np.flatnonzero(head.any(axis=(0, 1)))[0]
    hu[:, 40:135, right_edge - 2 : right_edge] = 500  # a holder that touches the head
    hu[:, 140:, :] = 150  # the table
    hu[:, :8, :] = -3024

    mask = array(calibrate(with_voxels(image, hu)).head_mask()).astype(bool)

    assert mask[head].mean() > 0.995
    assert not (mask & ~dilate(head, 2)).any()
    assert mask[:, 40:135, right_edge - 2].mean() < 0.02


@pytest.mark.parametrize("value", [-1000, 0, 7])
def test_an_empty_volume_has_no_head(value):
    image = sitk.Image(32, 32, 4, sitk.sitkInt16) + value

    assert modality_of(image) is MR
    with pytest.raises(MRSynthError, match="no head"):
        calibrate(image)


@settings(max_examples=12)
@given(st.floats(-25, 25), st.sampled_from([0, 1000, 1024, 32768]))
def test_a_ct_is_known_and_its_brain_measured_whatever_was_added(miscalibration, offset):
    plain, scan = calibrated(drawn("ct")), calibrated(drawn("ct") + miscalibration + offset)

    assert scan.modality is CT
    assert scan.zero + scan.level - plain.level == pytest.approx(miscalibration + offset, abs=0.1)
    assert abs(scan.zero - offset) <= (27 if offset else 0)
    assert (scan.head.mask == plain.head.mask).mean() > 0.999


def test_a_ct_without_its_intercept_comes_back_in_hu_with_its_metadata():
    image = image_of(drawn("ct") + 1024)
    image.SetMetaData("note", "kept")

    scan = calibrate(image)

    np.testing.assert_array_equal(array(scan.image), drawn("ct"))
    np.testing.assert_array_equal(array(image), drawn("ct") + 1024)
    assert scan.image.GetMetaData("note") == "kept"


@pytest.mark.parametrize(
    ("change", "windowed"),
    [
        (lambda hu: hu.clip(0, 80), True),
        (lambda hu: hu.clip(-160, 240), True),
        (lambda hu: np.where(corners(), 0, hu), False),
        (lambda hu: np.where(FACE, 0, hu), False),
    ],
    ids=["brain window", "soft-tissue window", "corners", "face"],
)
def test_what_a_window_or_a_fill_left_around_a_ct_is_air(change, windowed):
    hu = change(drawn("ct"))

    scan = calibrated(hu)

    assert (scan.modality, scan.stripped, scan.windowed) == (CT, False, windowed)
    assert scan.level == pytest.approx(calibrated(drawn("ct")).level, abs=0.3)
    assert array(scan.image)[~dilate(HEAD, 3)].max() < -980
    np.testing.assert_array_equal(array(scan.image)[BRAIN], hu[BRAIN])
    assert dice(scan.brain_mask(), BRAIN) > 0.9


@pytest.mark.parametrize("background", [0, -1000])
def test_a_stripped_ct_is_all_brain(background):
    scan = calibrated(np.where(BRAIN, drawn("ct"), background))

    assert (scan.modality, scan.stripped) == (CT, True)
    assert scan.level == pytest.approx(calibrated(drawn("ct")).level, abs=0.3)
    assert dice(scan.brain_mask(), BRAIN) > 0.99
    assert (array(scan.image)[~dilate(BRAIN, 1)] == -1000).all()


def test_only_where_the_voxels_cannot_tell_does_the_expected_modality_decide():
    dim_t1 = drawn("t1") * BRAIN / 16

    assert calibrated(dim_t1, MR).modality is MR
    assert calibrated(drawn("t1") / 16, CT).modality is MR
    assert calibrated(drawn("ct").clip(0, 80), MR).modality is CT


@settings(max_examples=8)
@given(st.sampled_from(["ct", "t1", "t2"]), st.booleans(), st.integers(35, 60))
def test_trunk_and_arms_are_not_the_head_and_leave_its_level_alone(contrast, arms, muscle_hu):
    body, place = with_trunk(drawn(contrast), contrast, arms=arms, muscle_hu=muscle_hu)

    scan = calibrated(body)

    head = array(scan.head_mask()) > 0
    assert scan.head.cut
    assert scan.level == pytest.approx(calibrated(drawn(contrast)).level, rel=0.01)
    assert head[place][HEAD].mean() > 0.99
    assert not head[:12].any()
    assert not head[place[0].start :, :, :45].any()
    assert array(scan.brain_mask())[place][BRAIN].mean() > 0.85


@settings(max_examples=8)
@given(st.sampled_from(["ct", "t1", "t2", "flair"]), st.integers(1, 2), st.integers(0, 40))
def test_cropping_below_the_skull_base_and_padding_leave_the_level_alone(contrast, cropped, padded):
    voxels = drawn(contrast)

    scan = calibrated(np.pad(voxels[cropped:], ((0, 1), (padded, 3), (0, padded))))

    assert scan.level == pytest.approx(calibrated(voxels).level, rel=0.02)


@example("t1", -2.0, 3, True)  # its brain reads as a stripped CT's does
@given(mr_contrasts, st.floats(-3, 3), st.sampled_from([-32768, -1024, -2, 0.2, 3]), st.booleans())
def test_an_mr_is_known_and_measured_whatever_its_gain_and_offset(contrast, exponent, offset, stripped):
    voxels = drawn(contrast) * (BRAIN if stripped else 1)
    plain = calibrated(voxels)
    # Near a gain of 2, the drawn head's flat tissues less 1024 are a CT's: air, brain of 0 to 60, and a dense shell.
    gain = 10**exponent if abs(offset) < 10 else 4 + exponent / 10
    offset *= gain * plain.level if abs(offset) < 10 else 1

    scan = calibrated(gain * voxels + offset)

    assert (scan.modality, scan.stripped) == (MR, stripped)
    assert np.abs(array(scan.image) / scan.level - voxels / plain.level).max() < 0.01


@pytest.mark.parametrize("contrast", ["t1", "t2", "flair"])
@pytest.mark.parametrize("white", [950, 1057, 1110])
def test_an_mr_whose_white_matter_reads_as_brain_would_with_an_offset_is_no_ct(contrast, white):
    voxels = drawn(contrast) * white / TISSUES["white"][contrast]

    assert modality_of(image_of(voxels)) is modality_of(image_of(voxels[8:9])) is MR


def test_saturated_tissue_is_no_fill_though_a_corner_has_its_value():
    t1 = drawn("t1")
    t1[4:8, 40:56, 34:50] = t1[:, 0, 0] = 1000
    image = image_of(t1)

    assert calibrate(image).image is image


@pytest.mark.parametrize(
    "change",
    [
        lambda t1: np.where(corners(), 400, t1),
        lambda t1: np.where(corners(), 0, t1 + 700),
        lambda t1: standardised(t1, HEAD),
    ],
    ids=["grey corners", "offset, then padded", "z-scores in the head"],
)
def test_an_mrs_false_background_is_air(change):
    t1 = drawn("t1")
    t1[3:5, 20:34, 34:50] = t1[3:5, :14, :16]  # a sinus

    plain, scan = calibrated(t1), calibrated(change(t1))

    voxels = array(scan.image) / scan.level
    assert not (array(scan.head_mask()) & ~dilate(HEAD, 3)).any()
    assert np.percentile(voxels[~dilate(HEAD, 3)], 99.9) < 0.1
    assert np.abs(voxels - t1 / plain.level)[erode(BRAIN, 3)].mean() < 0.03


def test_the_noise_in_the_air_of_an_mp2rage_is_removed_and_its_brain_kept():
    t1, hu = (array(phantom_image(contrast, (3, 230, 200), (6.0, 1.0, 1.0))) for contrast in ("t1", "ct"))
    air, brain = ~dilate(hu > -500, 6), erode(hu > -500, 18)

    scan = calibrate(image_of(as_mp2rage(t1), (6.0, 1.0, 1.0)))

    assert not array(scan.head_mask())[air].any()
    assert np.mean(array(scan.image)[air] > 0) < 0.001
    assert np.mean(array(scan.image)[brain] == as_mp2rage(t1)[brain]) > 0.995


@pytest.mark.parametrize("contrast", ["t1", "t2", "flair"])
def test_a_stripped_mr_keeps_its_cortex(contrast):
    scan = calibrated(drawn(contrast) * BRAIN)

    assert scan.stripped
    assert array(scan.brain_mask())[BRAIN].all()
    assert not calibrated(drawn(contrast) * HEAD).stripped


@pytest.mark.parametrize("contrast", ["t2", "flair"])
def test_a_stripped_brain_has_the_unit_of_its_whole_head(contrast):
    assert calibrated(drawn(contrast) * BRAIN).level == pytest.approx(calibrated(drawn(contrast)).level, rel=0.03)


def test_z_scores_in_a_brain_mask_get_a_zero_below_their_darkest():
    t1 = drawn("t1")
    t1[8, 40:44, 30:34] = 25  # a vessel

    plain, scan = calibrated(t1 * BRAIN), calibrated(standardised(t1, BRAIN))

    assert scan.zero_is_guessed
    assert np.abs(array(scan.image) / scan.level - t1 * BRAIN / plain.level).max() < 0.02


@pytest.mark.parametrize(
    ("contrast", "claimed", "cause"),
    [
        ("t1", "t2", "dark"),
        ("flair", "t2", "dark"),
        ("t2", "t1", "bright"),
        ("t2", "flair", "bright"),
        ("ct", "t2", "is a CT"),
        ("t1", "ct", "no CT"),
    ],
)
def test_a_scan_of_another_contrast_is_named(contrast, claimed, cause):
    scan = calibrated(drawn(contrast))

    assert cause in wrong_contrast(scan, Contrast(claimed))
    assert wrong_contrast(scan, Contrast(contrast)) is None


def test_a_flair_with_large_bright_lesions_is_no_t2():
    flair = drawn("flair")
    _, rows, columns = np.indices(flair.shape)
    flair[BRAIN & (np.hypot(rows - 58, columns - 28) < 13)] = 1000

    scan = calibrated(flair)

    assert wrong_contrast(scan, Contrast("flair")) is None
    assert wrong_contrast(scan, Contrast("t2"))


@pytest.mark.parametrize("expected", [None, CT, MR])
def test_an_even_background_that_reads_like_brain_does_not_make_a_ct(expected):
    t2 = np.pad(drawn("t2") * BRAIN, ((0, 0), (20, 20), (20, 20))).clip(0, 710)

    voxels = np.maximum(t2, np.random.default_rng(0).normal(37, 0.4, t2.shape))

    assert modality_of(image_of(voxels), expected) is MR
