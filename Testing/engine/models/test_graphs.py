"""The graph in a model file: it computes what torch does, needs no code, and may do nothing else."""

import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
import safetensors.numpy
import SimpleITK as sitk
import torch

from mrsynth.core.errors import MRSynthError
from mrsynth.core.scales import MR_UNIT, MR_WINDOW
from mrsynth.models.catalogue import BUNDLED_FOLDER, find_model
from mrsynth.models.description import Architecture, read_info
from mrsynth.models.header import GRAPH, has_graph
from mrsynth.models.storage import build_generator, graph_of, load_generator, save_model
from mrsynth.models.tensors import read_tensors
from mrsynth.networks.anatomy_layout import ANATOMY
from mrsynth.networks.graph import GraphNetwork
from mrsynth.synthesis.inference import SliceRunner
from mrsynth.synthesis.synthesizer import Synthesizer
from mrsynth.training import recipe
from Testing.support.models import identity_model, phantom_image, rewritten

AGREEMENT = 0.001  # of the brain's level, at every pixel
BRAIN_LEVELS = 2 / MR_WINDOW
RECIPES = sorted(path.stem for path in (BUNDLED_FOLDER.parents[1] / "training/recipes").glob("*.toml"))
OWN_NETWORKS = """
import torch
from torch import nn

class Normalised(nn.Sequential):
    def __init__(self, in_channels, out_channels):
        super().__init__(nn.Conv2d(in_channels, 4, 3, padding=1), nn.BatchNorm2d(4), nn.PReLU())
        self.append(nn.Conv2d(4, out_channels, 1))

class Moody(Normalised):
    calls = 0
    def forward(self, slices):
        self.calls += 1
        return super().forward(slices) * self.calls

class Exotic(Normalised):
    def forward(self, slices):
        return torch.fft.fft2(super().forward(slices)).real
"""


@pytest.fixture
def path(tmp_path):
    return identity_model(tmp_path / "identity.safetensors")


@pytest.fixture
def own(path, monkeypatch):
    """The description of one of OWN_NETWORKS."""
    path.with_name("own_networks.py").write_text(OWN_NETWORKS, encoding="utf-8")
    monkeypatch.syspath_prepend(path.parent)
    yield lambda name: replace(read_info(path).description, architecture=Architecture(f"own_networks:{name}"))
    sys.modules.pop("own_networks", None)


@pytest.mark.parametrize("file", sorted(BUNDLED_FOLDER.rglob("*.safetensors")), ids=lambda file: file.stem)
def test_the_runtimes_agree_on_a_bundled_model(file, monkeypatch):
    monkeypatch.setenv("MRSYNTH_PRECISION", "float32")
    model = read_info(file)
    is_anatomy = model.description.architecture.name == ANATOMY
    image = phantom_image(model.description.source)[:, :, 11:14]

    def images():
        synthesizer = Synthesizer("bundled-ct-t2" if is_anatomy else model, "cpu")
        results = synthesizer.all_targets(image, spacing=2 if is_anatomy else None, uncertainty=True, force=True)
        return np.array([sitk.GetArrayFromImage(one) for made in results.values() for one in made.outputs.values()])

    by_graph = images()
    monkeypatch.setattr("mrsynth.synthesis.inference.read_tensors", lambda *_: ({}, None))

    assert has_graph(file) and 0 < np.abs(images() - by_graph).max() < AGREEMENT * MR_UNIT


@pytest.mark.parametrize("name", RECIPES)
def test_the_runtimes_agree_on_a_recipes_network(name, tmp_path):
    """The published networks have fewer filters here, to be quick."""
    narrow = {"network.width": 4} if name.startswith(("mrgan", "pix2pix")) else {}
    description = recipe.load_recipe(name, narrow).describe("ct", "t2+t1+flair" if name == ANATOMY else "t2")
    torch.manual_seed(0)
    network = build_generator(description)
    weights = {key: value + 0.01 * torch.randn_like(value) for key, value in network.state_dict().items()}
    model, size = save_model(tmp_path / "own.safetensors", description, weights), description.preprocessing.size
    slices = torch.rand(1, description.input_channels, *((40, 88) if network.local else (size, size))) * 2 - 1

    weights, graph = read_tensors(model)
    with torch.no_grad():
        expected = load_generator(model)(slices).numpy()

    assert (
        np.abs(GraphNetwork(graph, weights)(slices.numpy()) - expected).max()
        < AGREEMENT * BRAIN_LEVELS
        < np.ptp(expected)
    )


def test_saving_leaves_the_random_numbers_alone_and_the_weights_are_stored_once(path):
    description = replace(read_info(path).description, architecture=Architecture("unet", {"widths": [40, 41]}))
    before = torch.get_rng_state()

    graph = graph_of(description)

    assert torch.equal(torch.get_rng_state(), before)
    assert not onnx.load_from_string(graph).graph.initializer and len(graph) < 20_000


def test_an_own_network_runs_without_its_code_also_where_a_gpu_is_asked_for(path, own, caplog):
    network, slices = build_generator(description := own("Normalised")), torch.rand(3, 1, 128, 128) * 2 - 1
    network(slices)  # which moves the running statistics
    expected = network.eval()(slices).detach().numpy()
    model = save_model(path, description, network.state_dict())
    del sys.modules["own_networks"]

    result = SliceRunner(model, "cuda")(slices[:, 0].numpy())

    np.testing.assert_allclose(result[0], expected[:, 0], atol=1e-5)
    assert "the CPU is used" in caplog.text
    with pytest.raises(MRSynthError, match="own network"):
        Synthesizer(rewritten(path))
    assert "own_networks" not in sys.modules


@pytest.mark.parametrize(("name", "cause"), [("Moody", "other results"), ("Exotic", "cannot be exported.*fft")])
def test_a_network_without_a_true_graph_is_not_saved(own, name, cause):
    with pytest.raises(ValueError, match=cause):
        graph_of(own(name))


def test_the_identity_covers_the_graph(path):
    graph = safetensors.numpy.load(path.read_bytes())[GRAPH].tobytes()
    path.write_bytes(path.read_bytes().replace(graph, graph.replace(b"\x03Add", b"\x03Sub")))

    with pytest.raises(MRSynthError, match="checksum"):
        Synthesizer(path)


def _outside_file(tensor):
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="weights.bin")


def _branch(model):
    return model.graph.node.add(op_type="If").attribute.add(name="then_branch").g


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda model: _outside_file(model.graph.initializer.add()), "no other file"),
        (lambda model: _outside_file(_branch(model).node.add().attribute.add().t), "no other file"),
        (lambda model: model.graph.node.add(op_type="Gelu", domain="com.microsoft"), "standard operators"),
        (lambda model: model.functions.add(name="own"), "standard operators"),
        (lambda model: model.graph.node.add(op_type="Loop"), "no loop"),
        (lambda model: setattr(model.graph.node[-1], "op_type", "Unheard"), "cannot be run"),
        (lambda model: model.ClearField("metadata_props"), "multiple"),
        (lambda model: setattr(model.graph, "name", "x" * 2**24), "over the limit"),
    ],
)
def test_a_graph_that_could_do_more_than_compute_is_refused(path, change, cause):
    change(model := onnx.load_from_string(graph_of(read_info(path).description)))

    with pytest.raises(MRSynthError, match=f"damaged: .*{cause}"):
        Synthesizer(rewritten(path, model.SerializeToString()))


def test_a_graph_that_is_cut_short_or_gives_other_channels_is_refused(path):
    graph = graph_of(read_info(path).description)
    with pytest.raises(MRSynthError, match="damaged: its graph is not ONNX"):
        Synthesizer(rewritten(path, graph[:500]))
    rewritten(path, graph, architecture={"name": "unet", "options": {}, "outputs": ["image"]})
    with pytest.raises(MRSynthError, match=r"fails to run: it gives an array of \(1, 2, 16, 16\)"):
        SliceRunner(find_model(path))(np.zeros((1, 16, 16), np.float32))
