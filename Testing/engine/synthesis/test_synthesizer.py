import logging

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from mrsynth.core import devices
from mrsynth.core.devices import choose_device
from mrsynth.core.errors import MRSynthError
from mrsynth.core.scales import IntensityScale
from mrsynth.models.catalogue import find_model
from mrsynth.models.description import Preprocessing
from mrsynth.models.storage import load_generator
from mrsynth.networks.pix2pix import Pix2PixGenerator
from mrsynth.synthesis import inference
from mrsynth.synthesis.synthesizer import Synthesizer
from mrsynth.volumes.provenance import provenance_of
from Testing.support.models import identity_model, phantom_image, with_voxels

voxels_of = sitk.GetArrayFromImage
PER_HU = 50  # an identity model turns 0 to 80 HU into 0 to 4000


@pytest.fixture(scope="module", autouse=True)
def float32():
    """Whatever the processor prefers. The tests of bfloat16 turn it on themselves, and emulate it if need be."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(inference, "has_fast_bfloat16", lambda _: False)
        yield


@pytest.fixture(params=["float32", "bfloat16"])
def tolerance_hu(request, monkeypatch):
    """Of an identity model. In bfloat16, rounding to 8 bits costs up to 0.16 HU at the input and 0.25 at the end."""
    monkeypatch.setattr(inference, "has_fast_bfloat16", lambda _: request.param == "bfloat16")
    return {"float32": 0.1, "bfloat16": 0.1 + 0.16 + 0.25}[request.param]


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


def test_a_head_wider_than_the_grid_is_whole(tmp_path, tolerance_hu):
    image = phantom_image()
    narrow = Synthesizer(identity_model(tmp_path / "narrow.safetensors", size=32), "cpu")

    np.testing.assert_allclose(voxels_of(narrow(image).image) / PER_HU, voxels_of(image).clip(0, 80), atol=tolerance_hu)


@pytest.mark.parametrize("orientation", ["LPS", "PIR"])
def test_a_single_slice_works(identity, orientation, tolerance_hu):
    image = sitk.DICOMOrient(phantom_image()[:, :, 12:13], orientation)

    np.testing.assert_allclose(
        voxels_of(identity(image).image) / PER_HU, voxels_of(image).clip(0, 80), atol=tolerance_hu
    )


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


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_missing_gpu_falls_back_and_says_so(caplog):
    devices._report_no_gpu.cache_clear()
    with caplog.at_level(logging.INFO):
        assert [choose_device(name).type for name in ("auto", "auto", "cuda")] == ["cpu"] * 3

    assert ["the CPU is used" in message for message in caplog.messages] == [True, True]


def runner_of(model, device="cpu"):
    return inference.SliceRunner(load_generator(model), model.description.preprocessing, torch.device(device))


def test_the_batch_shrinks_when_memory_runs_out(identity):
    runner, batches = runner_of(identity.info), []

    def small_memory(_, inputs):
        batches.append(len(inputs[0]))
        if batches[-1] > 3:
            raise torch.OutOfMemoryError

    runner.generator.register_forward_pre_hook(small_memory)
    slices = np.random.default_rng(0).uniform(-1, 1, (9, 16, 16)).astype(np.float32)

    np.testing.assert_allclose(runner(slices)[0], slices, atol=0.02)
    assert max(batches) > 3


def test_a_device_that_fails_midway_hands_over_to_the_cpu(identity, monkeypatch, caplog):
    monkeypatch.setitem(inference.BATCH_PIXELS, "meta", 2**17)  # it computes, but its results cannot be fetched
    slices = np.zeros((2, 16, 16), np.float32)

    runner = runner_of(identity.info, "meta")

    for _ in range(2):
        np.testing.assert_allclose(runner(slices)[0], slices, atol=0.02)
    assert caplog.text.count("the CPU is used") == 2  # the device is tried again for each volume


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_gpu_that_never_worked_is_reported_for_each_volume(identity, caplog):
    synthesizer = Synthesizer(identity.info, "cuda")

    for _ in range(2):
        synthesizer(phantom_image()[:, :, 12:13])

    assert caplog.text.count("the CPU is used") == 2


@pytest.mark.parametrize("shape", [(32, 32), (44, 32), (100, 38)])
def test_a_network_with_instance_normalisation_sees_only_slices_of_its_training_size(shape):
    """So the middle of a large head comes out as it would in training."""
    torch.manual_seed(0)
    generator = Pix2PixGenerator(1, 1, levels=5, width=2).eval()
    runner = inference.SliceRunner(generator, Preprocessing(size=32), torch.device("cpu"))
    slices = np.random.default_rng(0).uniform(-1, 1, (2, *shape)).astype(np.float32)
    rows, columns = (slice(side // 2 - 16, side // 2 + 16) for side in shape)

    result = runner(slices)[0]

    np.testing.assert_allclose(result[:, rows, columns], runner(slices[:, rows, columns].copy())[0], atol=1e-5)
    np.testing.assert_allclose(result[:, 0, 0], runner(slices[:, :32, :32].copy())[0, :, 0, 0], atol=1e-5)


def test_several_targets_come_from_one_pass(tmp_path):
    path, image, passes = (
        identity_model(tmp_path / "ct.safetensors", target="t2+t1+flair"),
        phantom_image()[:, :, 12:13],
        [],
    )
    synthesizer = Synthesizer(path, "cpu", target="t1")
    synthesizer._runner.generator.register_forward_pre_hook(lambda *_: passes.append(1))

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


def test_bfloat16_is_used_only_while_the_image_hardly_changes(monkeypatch):
    runner = runner_of(find_model("ct-t2"))
    hu = voxels_of(phantom_image(shape=(1, 224, 192), spacing=(5, 0.9, 0.9)))
    slices, results = IntensityScale.CT_FULL.window.to_levels(torch.tensor(hu).float()).numpy(), []
    for fast, limit in ((False, inference.MAX_PRECISION_LOSS), (True, inference.MAX_PRECISION_LOSS), (True, 0)):
        monkeypatch.setattr(inference, "has_fast_bfloat16", lambda _, fast=fast: fast)
        monkeypatch.setattr(inference, "MAX_PRECISION_LOSS", limit)
        results.append(runner(slices)[0])
    exact, reduced, refused = results

    assert 0 < np.abs(reduced - exact).mean() < 0.005 * np.ptp(exact)
    np.testing.assert_array_equal(refused, exact)
