"""`synthesize` with a spacing."""

import numpy as np
import pytest
import SimpleITK as sitk

import mrsynth
from mrsynth import MRSynthError, Synthesizer
from mrsynth.volumes.files import read_provenance
from mrsynth.volumes.provenance import provenance_of
from Testing.support.anatomy_models import wild_anatomy_model
from Testing.support.models import phantom_image
from Testing.support.synthesis_cases import command, head, save, save_series, skipped

array = sitk.GetArrayFromImage


@pytest.fixture(scope="module")
def wild(tmp_path_factory):
    return Synthesizer("ct-t1", "cpu", anatomy_model=wild_anatomy_model(tmp_path_factory.mktemp("a") / "a.safetensors"))


def slab_means(thin, thick):
    """Of the 1 mm planes, over each slice of `thick`, by the share of each plane that lies within it."""
    planes = thin.GetOrigin()[2] + np.arange(thin.GetDepth())
    step = thick.GetSpacing()[2]
    distances = np.abs(thick.GetOrigin()[2] + step * np.arange(thick.GetDepth())[:, None] - planes)
    shares = ((step + 1) / 2 - distances).clip(0, min(step, 1))
    return np.tensordot(shares / shares.sum(axis=1, keepdims=True), array(thin), 1)


@pytest.mark.parametrize(("slices", "step"), [(4, 5.0), (5, 2.5), (3, 7.3), (6, 1.0), (1, 5.0)])
def test_each_slab_averages_back_whatever_the_network_adds(wild, slices, step):
    ct = phantom_image("ct", (slices, 210, 170), (step, 1.0, 1.0))
    thick, thin = wild(ct, uncertainty=True), wild(ct, uncertainty=True, spacing=1)
    assert thin.image.GetSpacing() == thin.expected_error.GetSpacing() == (1, 1, 1)
    assert thin.image.GetSize() == (170, 210, round(slices * step))
    assert thin.warnings == thick.warnings
    inside = array(ct) > -500
    for kind, image in thin.outputs.items():
        assert provenance_of(image).kind == kind
        assert array(image).min() >= 0
        assert np.abs(slab_means(image, ct) - array(thick.outputs[kind]))[inside].mean() < 15  # brain reads 1000
    assert not array(thin.image)[:, :4, :4].any()


def test_the_networks_detail_reaches_the_image(wild, tmp_path):
    ct, silent = head()[:, :, 2:4], wild_anatomy_model(tmp_path / "silent.safetensors", spread=0)
    plain = mrsynth.synthesize(ct, model="ct-t1", spacing=2, anatomy_model=silent)
    assert np.abs(array(wild(ct, spacing=2).image) - array(plain.image)).max() > 50


def centre_of_mass(image):
    voxels = array(image)
    index = [np.average(np.arange(n), weights=voxels.sum(tuple({0, 1, 2} - {a}))) for a, n in enumerate(voxels.shape)]
    return np.array(image.TransformContinuousIndexToPhysicalPoint(index[::-1]))


@pytest.mark.parametrize("stored", ["LPS", "RAI", "PIR", "sheared"])
def test_another_model_is_interpolated_in_place_and_says_so(model, stored):
    ct = phantom_image("ct", (8, 64, 56), (8.0, 3.6, 3.6))
    if stored == "sheared":
        ct.SetDirection([1, 0, 0, 0, 1, 0.28, 0, 0, 0.96])
    else:
        ct = sitk.DICOMOrient(ct, stored)
    thick, thin = (mrsynth.synthesize(ct, model=model, spacing=spacing) for spacing in (None, 2))
    assert [warning.code for warning in thin.warnings if warning not in thick.warnings] == ["interpolated"]
    assert thin.image.GetSpacing() == (2, 2, 2)
    np.testing.assert_allclose(thin.image.GetDirection(), np.eye(3).ravel(), atol=1e-6)
    np.testing.assert_allclose(centre_of_mass(thin.image), centre_of_mass(thick.image), atol=0.5)


def test_a_series_in_cubes_is_exported_and_recognised(tmp_path, model):
    save_series(tmp_path / "cd")
    for expected in (False, True):
        outcomes = mrsynth.synthesize(tmp_path / "cd", tmp_path / "out", model=model, spacing=2, dicom=True)
        assert skipped(outcomes) == [expected]
    exported, made = mrsynth.read_volume(tmp_path / "out"), mrsynth.synthesize(tmp_path / "cd", model=model, spacing=2)
    assert exported.GetSpacing() == (2, 2, 2)
    np.testing.assert_allclose(exported.GetOrigin(), made.image.GetOrigin(), atol=1e-3)
    np.testing.assert_allclose(array(exported), array(made.image), atol=0.51)


def test_a_result_at_another_spacing_is_not_taken_for_done(tmp_path, model):
    ct, output = save(tmp_path / "ct.nii", head()), tmp_path / "t2.nii"
    assert command(ct, "-o", output, "--model", model, "--spacing", 4) == 0
    assert "interpolated" in [warning.code for warning in read_provenance(output).warnings]
    assert command(ct, "-o", output, "--model", model) == 1


@pytest.mark.parametrize("spacing", [0, -1, 0.1, 50, float("nan"), "1", True])
def test_a_wrong_spacing_is_refused(model, spacing):
    with pytest.raises(MRSynthError, match="spacing"):
        mrsynth.synthesize(head(), model=model, spacing=spacing)
