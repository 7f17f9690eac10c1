import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from mrsynth.calibration import calibrate
from mrsynth.core.scales import IntensityScale
from mrsynth.models.description import Preprocessing
from mrsynth.preprocessing.grid import SliceGrid
from mrsynth.preprocessing.intensity import network_slices, scan_window
from Testing.support.models import phantom_image, with_voxels

FULL = IntensityScale.CT_FULL
HEAD = phantom_image()
HU = sitk.GetArrayFromImage(HEAD).astype(np.float32)
INSIDE = np.stack([ndimage.binary_fill_holes(bone) & ~bone for bone in HU > 500])
DEPTH_MM = np.stack([ndimage.distance_transform_edt(plane, 1.8) for plane in INSIDE])
MIDDLE = (abs(np.arange(len(HU)) - 12) < 5)[:, None, None]
RIM, DEEP = MIDDLE & (DEPTH_MM > 4) & (DEPTH_MM < 8), MIDDLE & (DEPTH_MM > 25)


def seen(hu, cupping=True):
    """The CT as the network sees it, back in HU on its own grid."""
    scan = calibrate(with_voxels(HEAD, hu))
    grid = SliceGrid.around(scan.view, scan.head, Preprocessing(pixel_mm=1.8, size=128, cupping=cupping))
    slices = network_slices(scan, FULL, grid, grid.head_weight())
    return scan_window(FULL, scan).to_values(sitk.GetArrayFromImage(grid.put_back(slices, -1)))


def rim_over_deep(hu):
    return np.median(hu[RIM]) - np.median(hu[DEEP])


def glow(rim_hu):
    near = ndimage.gaussian_filter((HU > 500) * 1.0, (0, 5, 5))
    return INSIDE * rim_hu * near / np.median(near[RIM])


@settings(max_examples=4, deadline=None)
@given(st.floats(10, 24))
def test_the_skulls_glow_is_taken_out_only_if_the_model_asks(rim_hu):
    cupped = HU + glow(rim_hu)

    assert rim_over_deep(seen(cupped)) == pytest.approx(rim_over_deep(seen(HU)), abs=3)
    assert rim_over_deep(seen(cupped, cupping=False)) == pytest.approx(rim_over_deep(cupped), abs=1)


@pytest.mark.parametrize("hu", [18, 60, 75])
@pytest.mark.parametrize("thickness_mm", [6, 12])
def test_collections_on_both_sides_are_not_taken_for_it(hu, thickness_mm):
    where = INSIDE & (thickness_mm > DEPTH_MM) & (abs(np.arange(HU.shape[2]) - 56) > 14)

    change = seen(np.where(where, hu, HU)) - seen(HU)

    kept = np.median(change[where & MIDDLE]) - np.median(change[DEEP])
    assert kept / np.median(hu - HU[where & MIDDLE]) > 0.87


@pytest.mark.parametrize("apex_hu", [-18, 24])
def test_a_drift_towards_the_vertex_is_taken_out(apex_hu):
    widths = np.sqrt(INSIDE.sum(axis=(1, 2), keepdims=True))
    drift = apex_hu * (1 - widths / widths.max()) * (np.arange(len(HU)) > 12)[:, None, None] * INSIDE
    top = (DEPTH_MM > 6) & (abs(drift) > 0.25 * abs(apex_hu))

    left = seen(HU + drift) - seen(HU)

    assert abs(np.median(left[top]) - np.median(left[DEEP])) < 0.35 * abs(np.median(drift[top]))


def test_an_infarct_of_a_hemisphere_keeps_its_contrast():
    left = INSIDE & (np.arange(HU.shape[2]) > 57)

    change = seen(HU - 9 * left) - seen(HU)

    assert np.median(change[left]) - np.median(change[INSIDE & ~left]) == pytest.approx(-9, abs=1)
