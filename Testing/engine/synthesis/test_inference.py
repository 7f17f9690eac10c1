import logging
import threading
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import torch

from mrsynth.core import devices
from mrsynth.core.scales import IntensityScale
from mrsynth.models.catalogue import find_model
from mrsynth.models.description import Architecture
from mrsynth.models.storage import build_generator, save_model
from mrsynth.synthesis import inference, torch_network
from mrsynth.synthesis.inference import SliceRunner
from Testing.support.models import identity_model, phantom_image, rewritten

no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
SLICES = np.random.default_rng(0).uniform(-1, 1, (9, 16, 16)).astype(np.float32)


@pytest.fixture(autouse=True)
def float32(monkeypatch):
    monkeypatch.setenv(devices.PRECISION, "float32")


@pytest.fixture
def path(tmp_path):
    return identity_model(tmp_path / "identity.safetensors", neighbours=1, mirror=True)


@pytest.mark.parametrize("threads", ["1", "3"])
@pytest.mark.parametrize("has_graph", [True, False])
def test_each_slice_comes_back_in_its_place(path, monkeypatch, threads, has_graph):
    monkeypatch.setenv("OMP_NUM_THREADS", threads)

    np.testing.assert_allclose(
        SliceRunner(find_model(path if has_graph else rewritten(path)))(SLICES)[0], SLICES, atol=1e-5
    )


def test_an_error_in_progress_ends_the_threads_and_stays_the_callers(path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    before = threading.active_count()

    def cancel(share, _):
        if share:
            raise RuntimeError("Enough.")

    with pytest.raises(RuntimeError, match=r"^Enough"):
        SliceRunner(find_model(path))(SLICES, progress=cancel)
    assert threading.active_count() <= before


@no_gpu
def test_a_missing_gpu_falls_back_and_says_so(caplog):
    devices._torch_finds_gpu.cache_clear()
    with caplog.at_level(logging.INFO):
        assert [devices.choose_device(name).type for name in ("auto", "auto", "cuda")] == ["cpu"] * 3

    assert ["the CPU is used" in message for message in caplog.messages] == [True, True]


def test_the_batch_shrinks_when_memory_runs_out(path):
    runner, batches = SliceRunner(find_model(rewritten(path))), []

    def small_memory(_, inputs):
        batches.append(len(inputs[0]))
        if batches[-1] > 3:
            raise torch.OutOfMemoryError("CUDA out of memory.")

    runner._torch.generator.register_forward_pre_hook(small_memory)

    np.testing.assert_allclose(runner(SLICES)[0], SLICES, atol=1e-5)
    assert max(batches) > 3


@pytest.mark.parametrize("gpu", ["meta", pytest.param("cuda", marks=no_gpu)])
def test_a_gpu_that_fails_hands_over_to_the_cpu(path, monkeypatch, caplog, gpu):
    monkeypatch.setitem(inference.BATCH_PIXELS, "meta", 2**17)  # it computes, but its results cannot be fetched
    runner = SliceRunner(find_model(path))
    runner.gpu = gpu

    for _ in range(2):
        np.testing.assert_allclose(runner(SLICES)[0], SLICES, atol=1e-5)
    assert caplog.text.count("the CPU is used") == 2  # the device is tried again for each volume


@pytest.mark.parametrize("shape", [(32, 32), (44, 32), (100, 38)])
def test_a_network_with_instance_normalisation_sees_only_slices_of_its_training_size(tmp_path, shape):
    """So the middle of a large head comes out as it would in training."""
    torch.manual_seed(0)
    model = find_model(identity_model(tmp_path / "gan.safetensors", size=32))
    description = replace(model.description, architecture=Architecture("pix2pix", {"levels": 5, "width": 2}))
    runner = SliceRunner(save_model(model.path, description, build_generator(description).state_dict()))
    slices = np.random.default_rng(0).uniform(-1, 1, (2, *shape)).astype(np.float32)
    rows, columns = (slice(side // 2 - 16, side // 2 + 16) for side in shape)

    result = runner(slices)[0]

    np.testing.assert_allclose(result[:, rows, columns], runner(slices[:, rows, columns].copy())[0], atol=1e-5)
    np.testing.assert_allclose(result[:, 0, 0], runner(slices[:, :32, :32].copy())[0, :, 0, 0], atol=1e-5)


def test_bfloat16_is_used_only_while_the_image_hardly_changes(monkeypatch):
    runner = SliceRunner(find_model("ct-t2"))
    runner._graph = None
    hu = sitk.GetArrayFromImage(phantom_image(shape=(1, 224, 192), spacing=(5, 0.9, 0.9)))
    slices, results, usual = IntensityScale.CT_FULL.window.to_levels(hu), [], torch_network.MAX_PRECISION_LOSS
    for precision, limit in (("float32", usual), ("bfloat16", usual), ("bfloat16", 0)):
        monkeypatch.setenv(devices.PRECISION, precision)
        monkeypatch.setattr(torch_network, "MAX_PRECISION_LOSS", limit)
        results.append(runner(slices)[0])
    exact, reduced, refused = results

    assert 0 < np.abs(reduced - exact).mean() < 0.005 * np.ptp(exact)
    np.testing.assert_array_equal(refused, exact)
