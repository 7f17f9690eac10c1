import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage import metrics as reference

from mrsynth.evaluation.metrics.image import Metrics, difference, measure
from mrsynth.evaluation.metrics.scales import HOUNSFIELD, MR_LEVELS
from mrsynth.testing.phantom import head_phantom


def figures(synthetic, acquired, mask=None, scale=MR_LEVELS):
    synthetic, acquired = np.asarray(synthetic), np.asarray(acquired)
    mask = np.ones(acquired.shape, bool) if mask is None else mask
    return measure(lambda at: (synthetic[at], acquired[at], {"region": mask[at]}), len(mask), scale)["region"]


@pytest.mark.parametrize("kind", [np.uint8, np.uint16, np.uint32])
def test_unsigned_10_minus_20_is_minus_10(kind):
    ten, twenty = np.full((1, 1, 1), 10, kind), np.full((1, 1, 1), 20, kind)
    assert difference(ten, twenty) == -10
    assert figures(ten, twenty).mae == 10


def test_values_worked_out_by_hand():
    # Errors 10, 20, 0 and 50. The last is over an acquired 0, so only 1/2, 1/5 and 0 are relative errors.
    found = figures(np.uint8([[[10, 120]], [[200, 50]]]), np.uint8([[[20, 100]], [[200, 0]]]))
    assert (found.voxels, found.below_floor, found.slice_mae) == (4, 1, {0: 15, 1: 25})
    metrics = found.as_dict()
    assert metrics.pop("ssim") is None  # the slices are smaller than its window
    assert (metrics.pop("bone_dice"), metrics.pop("contrast_kept")) == (None, None)
    assert metrics == pytest.approx(
        {
            "mae": 20,
            "mse": 750,
            "psnr": 19.3802,  # 10 log10(65025 / 750)
            "relative_mae": 0.7 / 3,
            "relative_mse": 0.29 / 3,
            "relative_rmse": 0.310913,
            "relative_psnr": 58.2780,  # 10 log10(65025 * 3 / 0.29)
            "mi": math.log(4),
        },
        rel=1e-5,
    )


def test_ssim_and_information_worked_out_by_hand():
    # Flat images leave only the luminance term, with C1 = 2.55 squared.
    flat = figures(np.full((1, 8, 8), 100), np.full((1, 8, 8), 50))
    assert flat.ssim == pytest.approx((2 * 100 * 50 + 6.5025) / (100**2 + 50**2 + 6.5025), rel=1e-4)
    assert figures([[[0, 0, 200, 200]]], [[[0, 200, 0, 200]]]).mi == pytest.approx(0, abs=1e-12)
    assert figures([[[0, 0, 200, 200]]], [[[90, 90, 30, 30]]]).mi == pytest.approx(math.log(2))


def test_equal_images_and_empty_regions():
    image = np.random.default_rng(0).integers(0, 255, (2, 9, 9))
    same = figures(image, image)
    assert (same.mae, same.psnr, same.ssim) == (0, math.inf, pytest.approx(1))
    assert figures(image, image, image < 0) == Metrics()


def test_scikit_image_agrees_on_a_head():
    acquired, synthetic = ((head_phantom("t2", seed=seed) / 5).clip(0, 255) for seed in (0, 1))
    mask = acquired > 30
    found = figures(synthetic, acquired, mask)
    pairs = zip(synthetic, acquired, strict=True)
    maps = np.array([reference.structural_similarity(*pair, data_range=255, full=True)[1] for pair in pairs])
    assert found.mse == pytest.approx(reference.mean_squared_error(acquired[mask], synthetic[mask]))
    assert found.psnr == pytest.approx(
        reference.peak_signal_noise_ratio(acquired[mask], synthetic[mask], data_range=255)
    )
    assert found.ssim == pytest.approx(maps[mask].mean(), abs=1e-5)
    assert figures(synthetic, acquired).ssim == pytest.approx(maps.mean(), abs=1e-5)


@given(st.integers(0, 1000))
def test_regions_add_up_and_errors_are_symmetric(seed):
    first, second, noise = np.random.default_rng(seed).uniform(0, 255, (3, 2, 8, 8))
    parts = [figures(first, second, mask) for mask in (noise > 100, noise <= 100)]
    whole = figures(second, first)
    for metric in ("mae", "mse", "ssim"):
        total = sum(getattr(part, metric) * part.voxels for part in parts)
        assert total / whole.voxels == pytest.approx(getattr(whole, metric), abs=1e-5)


@pytest.mark.parametrize("slices", [1, 7, 45])
def test_hounsfield_figures_are_the_challenges(slices):
    """SynthRAD2023 clips for PSNR and SSIM alone, and takes SSIM in cubes, with air outside the mask."""
    real, drawn = (head_phantom("ct", (slices, 60, 52), (3.0, 3.4, 3.4), seed).astype(float) for seed in (0, 1))
    real[:, 28:31, 20:23], drawn[:, 20:22, 30:33] = 5000, -1500
    mask = real > -500
    mask[:, :, :2] = True  # at the edge, where no window fits
    found = figures(drawn, real, mask, HOUNSFIELD)

    clipped = [image.clip(-1024, 3000) for image in (real, drawn)]
    first, second = (np.squeeze(np.where(mask, image + 1024, 0)) for image in clipped)
    inner = (slice(3, -3),) * first.ndim
    similarity = reference.structural_similarity(first, second, data_range=4024, full=True)[1]
    assert found.mae == pytest.approx(np.abs(real - drawn)[mask].mean())
    assert found.psnr == pytest.approx(reference.peak_signal_noise_ratio(*(x[mask] for x in clipped), data_range=4024))
    assert found.ssim == pytest.approx(similarity[inner][np.squeeze(mask)[inner]].mean(), abs=1e-5)
    assert (found.relative_mae, found.mi, found.below_floor) == (None, None, None)


def test_bone_dice_worked_out_by_hand():
    assert figures([[[900, 900, 900, 0, 201]]], [[[900, 900, 0, 900, 200]]], scale=HOUNSFIELD).bone_dice == 4 / 7
    assert figures([[[30, 40]]], [[[30, 50]]], scale=HOUNSFIELD).bone_dice is None
