import csv
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage import metrics as reference

from mrsynth.evaluation.metrics import Figures, difference, measure
from mrsynth.evaluation.standings import paired_test
from mrsynth.phantom import head_phantom
from mrsynth.tables import from_cell, write_csv


def figures(synthetic, acquired, mask=None):
    mask = np.ones(np.shape(acquired), bool) if mask is None else mask
    slices = zip(np.asarray(synthetic), np.asarray(acquired), mask, strict=True)
    return measure((ours, theirs, {"region": inside}) for ours, theirs, inside in slices)["region"]


@pytest.mark.parametrize("kind", [np.uint8, np.uint16, np.uint32])
def test_unsigned_10_minus_20_is_minus_10(kind):
    ten, twenty = np.full((1, 1, 1), 10, kind), np.full((1, 1, 1), 20, kind)
    assert difference(ten, twenty) == -10
    assert figures(ten, twenty).mae == 10


def test_values_worked_out_by_hand():
    # Errors 10, 20, 0 and 50. The last is over an acquired 0, so only 1/2, 1/5 and 0 are relative errors.
    found = figures(np.uint8([[[10, 120]], [[200, 50]]]), np.uint8([[[20, 100]], [[200, 0]]]))
    assert (found.voxels, found.below_floor, found.slice_mae) == (4, 1, {0: 15, 1: 25})
    metrics = found.metrics()
    assert metrics.pop("ssim") is None  # the slices are smaller than its window
    assert metrics == pytest.approx(
        {
            "mae": 20,
            "mse": 750,
            "psnr": 19.3802,  # 10 log10(65025 / 750)
            "rmae": 0.7 / 3,
            "rmse": 0.29 / 3,
            "rrmse": 0.310913,
            "rpsnr": 58.2780,  # 10 log10(65025 * 3 / 0.29)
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
    assert figures(image, image, image < 0) == Figures()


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
    assert found.ssim == pytest.approx(maps[mask].mean(), abs=1e-4)


@given(st.integers(0, 1000))
def test_regions_add_up_and_errors_are_symmetric(seed):
    first, second, noise = np.random.default_rng(seed).uniform(0, 255, (3, 2, 8, 8))
    parts = [figures(first, second, mask) for mask in (noise > 100, noise <= 100)]
    whole = figures(second, first)
    for metric in ("mae", "mse", "ssim"):
        total = sum(getattr(part, metric) * part.voxels for part in parts)
        assert total / whole.voxels == pytest.approx(getattr(whole, metric), abs=1e-5)


def test_a_paired_t_test_worked_out_by_hand():
    # Differences 1, 2, 3: t = 2 sqrt(3), and with two degrees of freedom p = 1 - t / sqrt(2 + t squared).
    half = 4.302653 / math.sqrt(3)
    expected = [2, 2 - half, 2 + half, math.sqrt(12), 1 - math.sqrt(12 / 14)]
    assert paired_test([11, 22, 33, None], [10, 20, 30, 5]) == pytest.approx(expected, rel=1e-5)
    assert paired_test([1, 2], [1, 2]) == [0, None, None, None, None]


def test_text_in_a_csv_never_becomes_a_formula(tmp_path):
    texts = ["=1+1", "+x", "-2+3", "@A1", " =1", "\t=1", "'=1", 'Zoë, "Z"\n=1']
    write_csv(tmp_path / "table.csv", ["=head"], [[*texts, -1.5, None]])
    with (tmp_path / "table.csv").open(encoding="utf-8-sig", newline="") as file:
        header, (*cells, number, empty) = csv.reader(file)
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in header + cells)
    assert ([from_cell(cell) for cell in cells], number, empty) == (texts, "-1.5", "")
