import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from mrsynth.core.errors import MRSynthError
from mrsynth.networks.graph import GraphNetwork
from mrsynth.synthesis.synthesizer import Synthesizer
from mrsynth.volumes.provenance import provenance_of
from Testing.support.models import identity_model, phantom_image, with_voxels

voxels_of = sitk.GetArrayFromImage
PER_HU = 50  # an identity model turns 0 to 80 HU into 0 to 4000


@pytest.fixture(scope="module")
def identity(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "identity.safetensors"
    return Synthesizer(identity_model(path, slab_mm=3.0, neighbours=1, mirror=True), "cpu")


def ball_with_marker(shape, spacing, direction=None):
    """Water round a smooth, off-centre marker, in air."""
    axes = np.ogrid[tuple(slice(size) for size in shape)]
    mm = [(axis - (size - 1) / 2) * step for axis, size, step in zip(axes, shape, spacing, strict=True)]
    marker = 70 * np.exp(-((mm[0] - 1.3) ** 2 + (mm[1] - 4.1) ** 2 + (mm[2] + 6.2) ** 2) / 50)
    image = sitk.GetImageFromArray(np.where(np.hypot(mm[1], mm[2]) < 35, marker, -1000).astype(np.float32))
    image.SetSpacing(spacing[::-1])
    image.SetOrigin((12, -7, 30))
    if direction is not None:
        image.SetDirection(direction)
    return image


def shift_in_voxels(image, result):
    marker = voxels_of(image).clip(0)
    near = ndimage.distance_transform_edt(marker < 35, image.GetSpacing()[::-1]) < 14  # mm; clear of the ball's edge
    return np.subtract(ndimage.center_of_mass(voxels_of(result) * near), ndimage.center_of_mass(marker * near))


@given(st.tuples(*[st.integers(0, 1)] * 3), st.sampled_from([0.7, 1.0, 1.8, 2.1]), st.sampled_from([0.6, 1.5, 5.0]))
def test_an_identity_model_shifts_nothing(identity, odd, pixel_mm, step_mm):
    even = 2 * np.round(np.array([22 / step_mm, 45 / pixel_mm, 42 / pixel_mm])).astype(int)
    image = ball_with_marker(even + odd, (step_mm, pixel_mm, pixel_mm))

    result = identity(image, force=True).image

    assert np.abs(shift_in_voxels(image, result)).max() < 0.1


@pytest.mark.parametrize("angles", [(0.2, 0.1, 0.1), (0, 0, 0.7), (0.7, 0, 0), (0.5, 0.6, 0.7)])
def test_an_oblique_volume_comes_back_on_its_own_grid(identity, angles):
    image = ball_with_marker((45, 61, 60), (1.5, 1.5, 1.5), sitk.Euler3DTransform((0, 0, 0), *angles).GetMatrix())

    result = identity(image, force=True).image

    assert result.GetPixelID() == sitk.sitkFloat32
    for quantity in ("GetSize", "GetSpacing", "GetOrigin", "GetDirection"):
        assert getattr(result, quantity)() == getattr(image, quantity)()
    assert np.abs(shift_in_voxels(image, result)).max() < 0.1


def test_a_head_wider_than_the_grid_is_whole(tmp_path):
    image = phantom_image()
    narrow = Synthesizer(identity_model(tmp_path / "narrow.safetensors", size=32), "cpu")

    np.testing.assert_allclose(voxels_of(narrow(image).image) / PER_HU, voxels_of(image).clip(0, 80), atol=0.1)


@pytest.mark.parametrize("orientation", ["LPS", "PIR"])
def test_a_single_slice_works(identity, orientation):
    image = sitk.DICOMOrient(phantom_image()[:, :, 12:13], orientation)

    np.testing.assert_allclose(voxels_of(identity(image).image) / PER_HU, voxels_of(image).clip(0, 80), atol=0.1)


def test_the_result_is_marked_and_repeats_and_the_input_is_unchanged(identity):
    image = phantom_image()
    before = sitk.Hash(image)

    first, second = (identity(image, uncertainty=True) for _ in range(2))

    assert sitk.Hash(first.image) == sitk.Hash(second.image)
    assert (sitk.Hash(image), provenance_of(image)) == (before, None)
    assert (provenance_of(first.image).identity, provenance_of(first.image).contrast) == (identity.info.identity, "t2")
    assert provenance_of(first.expected_error).kind == "expected error"


def test_what_is_not_the_head_is_zero(identity):
    image = phantom_image(shape=(12, 150, 130))
    hu = voxels_of(image)
    hu[:, 134:137] = 400

    assert not voxels_of(identity(with_voxels(image, hu)).image)[:, 134:137].any()


@pytest.mark.parametrize(("fat_hu", "is_windowed"), [(-90, False), (-1000, True)])
def test_air_in_the_head_is_zero_unless_fat_reads_as_air_too(tmp_path, fat_hu, is_windowed):
    image = phantom_image()
    hu = voxels_of(image)
    hu[8:16, 30:40, 50:60], hu[8:16, 80:90, 50:60] = -1000, fat_hu
    path = identity_model(tmp_path / "identity.safetensors", source_scale="ct-centred")

    # This model's expected error is the same everywhere, so it shows what is cut away.
    kept = voxels_of(Synthesizer(path, "cpu")(with_voxels(image, hu), uncertainty=True).expected_error)

    air, fat, brain = kept[12, [35, 85, 60], 55]
    assert fat == pytest.approx(brain)
    assert air == pytest.approx(brain * is_windowed, abs=1e-3)
    assert brain > 0


def test_several_targets_come_from_one_pass(tmp_path, monkeypatch):
    path, image, passes = (
        identity_model(tmp_path / "ct.safetensors", target="t2+t1+flair"),
        phantom_image()[:, :, 12:13],
        [],
    )
    synthesizer = Synthesizer(path, "cpu", target="t1")
    run = GraphNetwork.__call__
    monkeypatch.setattr(GraphNetwork, "__call__", lambda *given: passes.append(1) or run(*given))

    results = synthesizer.all_targets(image, uncertainty=True)

    assert (list(results), len(passes)) == (["t2", "t1", "flair"], 1)
    for share, (target, result) in enumerate(results.items(), 1):
        np.testing.assert_allclose(voxels_of(result.image) * share / PER_HU, voxels_of(image).clip(0, 80), atol=0.1)
        assert voxels_of(result.expected_error).max() == pytest.approx(100, rel=0.1)
        assert (provenance_of(result.image).model, provenance_of(result.image).contrast) == (f"ct-{target}", target)
    assert sitk.Hash(synthesizer(image).image) == sitk.Hash(results["t1"].image)
    assert list(synthesizer.all_targets(image, targets=["FLAIR"])) == ["flair"]


def test_a_further_source_is_registered_to_the_first(tmp_path):
    synthesizer = Synthesizer(identity_model(tmp_path / "two.safetensors", "t1+t2", "flair", neighbours=1), "cpu")
    t1, t2, moved = (phantom_image(contrast) for contrast in ("t1", "t2", "t2"))
    moved.SetOrigin(np.add(t2.GetOrigin(), (9, -7.2, 6)))

    result = synthesizer(t1, {"T2": moved})

    assert result.image.GetOrigin() == t1.GetOrigin()
    assert np.corrcoef(voxels_of(result.image).ravel(), voxels_of(t2).ravel())[0, 1] > 0.99
    short = synthesizer(t1, {"t2": t2[:, :, 12:]}, registration="none")
    assert "T2 scan shows only" in short.warnings[-1] and not voxels_of(short.image)[:10].any()
    with pytest.raises(MRSynthError, match="also needs a T2 scan"):
        synthesizer(t1)
    with pytest.raises(MRSynthError, match="takes no further PD"):
        synthesizer(t1, {"t2": t2, "pd": t2})


def test_a_ct_target_is_in_hounsfield_units_or_says_that_it_is_not(tmp_path):
    image = phantom_image("t1")
    full, windowed = (
        Synthesizer(identity_model(tmp_path / f"{scale}.safetensors", "t1", "ct", target_scale=scale), "cpu")(image)
        for scale in ("ct-hu", "ct-window")
    )

    hu, window = voxels_of(full.image), voxels_of(windowed.image)
    assert (hu[0, 0, 0], window[0, 0, 0]) == (-1000, 0)
    np.testing.assert_allclose((hu + 1000) / 4000, window / 80, atol=1e-4)
    assert ["not Hounsfield" in " ".join(result.warnings) for result in (full, windowed)] == [False, True]
