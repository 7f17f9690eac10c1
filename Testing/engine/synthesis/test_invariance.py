"""However a scan is brought, the bundled models give the same brain: within 3 % of its median on average."""

from functools import cache

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mrsynth.synthesis.synthesizer import Synthesizer
from Testing.support.scans import SPACING, brain_of, drawn, image_of, with_trunk

# The network's time goes by slices, so most cases use a few through the ventricles.
SLAB = slice(7, 10)
few = settings(max_examples=3)
sources = st.sampled_from(["ct", "t1"])


@cache
def synthesizer(source):
    return Synthesizer(f"{source}-t2", "cpu")


def synthetic(source, voxels):
    return sitk.GetArrayFromImage(synthesizer(source)(image_of(voxels)).image)


@cache
def plain(source, whole):
    return synthetic(source, drawn(source) if whole else drawn(source)[SLAB])


def assert_same_brain(result, source, whole=False, slices=slice(None)):
    expected, brain = plain(source, whole)[slices], (brain_of() if whole else brain_of()[SLAB])[slices]
    assert np.abs(result - expected)[brain].mean() < 0.03 * np.median(expected[brain])


@pytest.mark.parametrize("source", ["ct", "t1"])
def test_trunk_and_arms(source):
    body, place = with_trunk(drawn(source), source, arms=True, muscle_hu=58)

    result = synthetic(source, body)

    assert_same_brain(result[place], source, whole=True)
    assert not result[:12].any()


@pytest.mark.parametrize("source", ["ct", "t1"])
def test_cropping_below_the_skull_base(source):
    assert_same_brain(synthetic(source, drawn(source)[2:]), source, True, slice(2, None))


@few
@given(st.lists(st.integers(0, 40), min_size=4, max_size=4), st.sampled_from([("ct", -3024), ("ct", 0), ("t1", 0)]))
@example([7, 30, 0, 13], ("ct", 0))
@example([7, 30, 0, 13], ("t1", 400))
def test_padding(widths, source_and_value):
    (front, back, right, left), (source, value) = widths, source_and_value
    voxels = drawn(source)[SLAB]

    result = synthetic(source, np.pad(voxels, ((1, 1), (front, back), (right, left)), constant_values=value))

    assert_same_brain(result[1:-1, front : front + voxels.shape[1], right : right + voxels.shape[2]], source)


@few
@given(st.floats(1e-3, 1e3), st.floats(-2000, 2000))
@example(2.0, -512)
@example(1.0, 20)
def test_an_mrs_offset_and_gain(gain, offset):
    assert_same_brain(synthetic("t1", gain * (drawn("t1")[SLAB] + offset)), "t1")


@few
@given(st.sampled_from([-24, -12, 20, 1024]))
def test_a_cts_offset(offset):
    assert_same_brain(synthetic("ct", drawn("ct")[SLAB] + offset), "ct")


@few
@given(sources, st.sampled_from(["RAS", "PIL", "ASR", "ILP"]), st.sampled_from([sitk.sitkInt16, sitk.sitkFloat64]))
def test_each_way_of_storing_the_same_geometry(source, orientation, pixel_type):
    stored = sitk.Cast(sitk.DICOMOrient(image_of(drawn(source)[SLAB], SPACING), orientation), pixel_type)

    result = sitk.DICOMOrient(synthesizer(source)(stored).image, "LPS")

    assert_same_brain(sitk.GetArrayFromImage(result), source)
