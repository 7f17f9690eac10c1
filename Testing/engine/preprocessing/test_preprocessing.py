import numpy as np
import pytest
import SimpleITK as sitk
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from mrsynth.calibration import calibrate
from mrsynth.calibration.morphology import dilate, solid
from mrsynth.core.scales import IntensityScale, Window
from mrsynth.models.description import Preprocessing
from mrsynth.preprocessing.grid import SliceGrid
from mrsynth.preprocessing.intensity import final_errors, final_values, network_slices, scan_window
from mrsynth.volumes.axial import AxialView
from Testing.support.models import phantom_image, with_voxels

orientations = st.tuples(st.permutations(["LR", "PA", "SI"]), st.tuples(*[st.integers(0, 1)] * 3)).map(
    lambda drawn: "".join(pair[side] for pair, side in zip(*drawn, strict=True))
)


def window_of(image, scale):
    return scan_window(IntensityScale(scale), calibrate(image))


@given(orientations, st.tuples(*[st.integers(1, 6)] * 3))
def test_every_storage_order_gives_the_same_view_and_comes_back(orientation, shape):
    voxels = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing((0.5, 0.7, 3.0))
    stored = sitk.DICOMOrient(image, orientation)

    view = AxialView.of(stored)
    restored = view.restore(view.voxels)

    np.testing.assert_array_equal(view.voxels, voxels)
    assert view.spacing == pytest.approx((3.0, 0.7, 0.5))
    np.testing.assert_array_equal(sitk.GetArrayFromImage(restored), sitk.GetArrayFromImage(stored))
    assert (restored.GetOrigin(), restored.GetDirection()) == (stored.GetOrigin(), stored.GetDirection())


@given(st.floats(-30, 30))
def test_a_sheared_stack_keeps_its_planes(degrees):
    image = sitk.Image(4, 5, 6, sitk.sitkInt16)
    image.SetSpacing((1, 1, 5))
    sine, cosine = np.sin(np.radians(degrees)), np.cos(np.radians(degrees))
    image.SetDirection((1, 0, 0, 0, cosine, 0, 0, sine, 1))

    view = AxialView.of(image)

    assert view.stored is image
    assert view.spacing[0] == pytest.approx(5 * cosine)


@given(st.integers(0, 2**32 - 1), st.integers(0, 4))
def test_growing_equals_scipys_dilation_by_alternating_crosses_and_squares(seed, radius):
    mask = expected = np.random.default_rng(seed).random((1 + seed % 18, 12, 11)) < 0.05
    for step in range(radius):
        expected = ndimage.binary_dilation(expected, ndimage.generate_binary_structure(2, 1 + step % 2)[None])

    np.testing.assert_array_equal(dilate(mask, radius), expected)


def test_solid_fills_a_ring_with_a_small_gap():
    ring = np.zeros((1, 20, 20), bool)
    ring[0, 2:18, 2:18] = True
    square = ring.copy()
    ring[0, 4:16, 4:16] = ring[0, 9:11, 2:4] = False

    filled = solid(ring, 2)

    assert filled[0, 4:16, 4:16].all()
    assert not (filled & ~square).any()


@given(st.floats(1e-3, 1e4))
def test_the_mr_scale_ignores_the_scanners_gain(gain):
    image = phantom_image("t2", (6, 64, 56), (20.0, 3.6, 3.6))
    voxels = sitk.GetArrayFromImage(image).astype(np.float32)
    louder = with_voxels(image, voxels * gain)

    np.testing.assert_allclose(
        window_of(louder, "mr-median").to_levels(voxels * gain),
        window_of(image, "mr-median").to_levels(voxels),
        atol=1e-3,
    )


@given(st.integers(-5, 8))
def test_the_centred_ct_scale_puts_brain_at_one_level(offset):
    image = phantom_image("ct", (6, 64, 56), (20.0, 3.6, 3.6))
    levels = [window_of(image + shift, "ct-centred").to_levels(np.array([33.0 + shift])) for shift in (0, offset)]

    assert levels[1] == pytest.approx(levels[0], abs=0.01)


@given(st.integers(0, 2**16 - 1))
def test_the_simple_conversion_is_integer_division_by_256(value):
    scaled = Window(0, 2**16, eight_bit=True).to_levels(np.float32([value]))

    assert (scaled[0] + 1) * 127.5 == pytest.approx(value // 256, abs=1e-3)


def test_the_adaptive_conversion_takes_the_true_maximum():
    image = phantom_image("t1", (4, 256, 224), (6.0, 0.9, 0.9))
    image[101, 101, 1] = 3000

    assert window_of(image, "adaptive-8bit").high == 3000


@given(st.integers(-25, 25))
def test_the_full_ct_scale_follows_the_curve_from_the_patients_own_brain(offset):
    scan = calibrate(phantom_image("ct", (6, 64, 56), (20.0, 3.6, 3.6)) + offset)
    hu = np.linspace(-1100, 3200, 431)
    curve = np.arcsinh((hu.clip(-1000, 3071) - 33) / 50)

    levels = scan_window(IntensityScale.CT_FULL, scan).to_levels(hu + scan.level - 33)

    np.testing.assert_allclose(levels, 2 * (curve - curve[0]) / (curve[-1] - curve[0]) - 1, atol=1e-4)


@given(st.sampled_from(IntensityScale), st.lists(st.floats(-1, 1, width=32), min_size=1))
def test_a_scale_is_the_same_for_arrays_and_tensors_and_comes_back(scale, levels):
    values = scale.window.to_values(np.float32(levels))

    np.testing.assert_allclose(scale.window.to_values(torch.tensor(levels)), values, rtol=1e-4, atol=1e-3)
    for back in (scale.window.to_levels(values), scale.window.to_levels(torch.tensor(values))):
        np.testing.assert_allclose(back, levels, atol=1e-4)


def slices_of(image, scale):
    scan = calibrate(image)
    grid = SliceGrid.around(scan.view, scan.head, Preprocessing(pixel_mm=1.8, size=128))
    return grid, network_slices(scan, IntensityScale(scale), grid, grid.head_weight())


@pytest.mark.parametrize("scale", ["ct-centred", "ct-full"])
def test_a_very_noisy_ct_is_smoothed(scale):
    image = phantom_image("ct", (3, 128, 112))
    noise = np.random.default_rng(0).normal(0, 15, (3, 128, 112))
    noisy = with_voxels(image, sitk.GetArrayFromImage(image) + noise)

    clean, smoothed = (np.abs(np.diff(slices_of(one, scale)[1][:, 44:84, 44:84])).mean() for one in (image, noisy))

    assert smoothed < clean


def test_the_hu_scale_comes_back_as_hu_with_air_around():
    image = phantom_image("ct", (3, 200, 200)) + 10
    hu = sitk.GetArrayFromImage(image)
    grid, slices = slices_of(image, "ct-hu")
    weight = grid.head_weight()

    back = sitk.GetArrayFromImage(
        grid.put_back(final_values(IntensityScale.CT_HU, slices, weight), IntensityScale.CT_HU.air)
    )

    assert np.abs(back - hu)[hu > -500].max() < 0.1
    assert back[:, 0].max() == back.min() == -1000
    assert final_errors(IntensityScale.CT_HU, slices, weight, np.full_like(slices, -0.99)).max() == pytest.approx(
        20, abs=0.01
    )
