"""Missing packages: one question, and nothing that is installed is replaced."""

import importlib.metadata
import os
import platform
import subprocess
import sys
import tomllib
import zipfile

import pytest

from mrsynth.core.errors import MRSynthError
from MRSynthesisLib.installer import REQUIREMENTS, install_missing
from MRSynthesisLib.steps import Cancelled
from Testing.host import loading
from Testing.host.extension import ROOT
from Testing.host.user import pick, synthesize
from Testing.support.models import rewritten


@pytest.fixture
def versions(monkeypatch):
    """Edit what seems to be installed."""
    installed = {package.name.lower(): package.version for package in importlib.metadata.distributions()}

    class Package:
        def __init__(self, name):
            if name.lower() not in installed:
                raise importlib.metadata.PackageNotFoundError(name)
            self.name, self.version = name, installed[name.lower()]

    monkeypatch.setattr(importlib.metadata, "distributions", lambda: map(Package, installed))
    monkeypatch.setattr(importlib.metadata, "version", lambda name: Package(name).version)
    return installed


def test_requirements_are_the_engines():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert sorted(map("".join, REQUIREMENTS.items())) == sorted(project["dependencies"])


def test_the_first_click_installs_only_the_small_packages(host, model, versions, monkeypatch):
    for name in ("torch", "onnx", "onnxruntime", "safetensors"):
        del versions[name]
    monkeypatch.setitem(sys.modules, "PyTorchUtils", None)
    panel = host.open_panel("MRSynthesis").panel
    assert ": onnxruntime, safetensors." in panel.problem.text and not host.dialogs.shown
    host.dialogs.answers.append(True)
    assert synthesize(panel, loading.add_phantom())
    assert len(host.dialogs.shown) == 1 and "torch" not in host.dialogs.shown[0].lower()
    assert [one[:2] for one in host.installers.installed] == [("pip", ["onnxruntime>=1.20", "safetensors>=0.4.3"])]


def test_one_question_installs_torch_too(host, versions):
    for name in ("torch", "safetensors", "scikit-image"):
        del versions[name]
    host.dialogs.answers.append(True)
    install_missing(with_torch=True)
    assert len(host.dialogs.shown) == 1 and "safetensors, scikit-image, torch" in host.dialogs.shown[0]
    (torch, wanted, torch_pins), (pip, others, pins) = host.installers.installed
    assert (torch, wanted) == ("PyTorch", ["torch" + REQUIREMENTS["torch"]])
    assert (pip, others) == ("pip", [name + REQUIREMENTS[name] for name in ("safetensors", "scikit-image")])
    assert pins == torch_pins and {f"{name}=={versions[name]}" for name in ("numpy", "simpleitk", "vtk")} <= set(pins)
    assert not [pin for pin in pins if pin.partition("==")[0] in ("pip", "setuptools")]
    assert "mrsynth-scratch" not in os.environ.get("PIP_CONSTRAINT", "") + os.environ.get("PIP_LOG", "")


@pytest.mark.parametrize("reason", ["a GPU", "an older model", "training", None])
def test_torch_is_offered_to_those_who_need_it(host, panel, model, versions, monkeypatch, tmp_path, reason):
    """Having a GPU is not enough: its owner must choose it."""
    del versions["torch"]
    monkeypatch.setattr("MRSynthesisLib.panel.activity.has_nvidia_driver", lambda: True)
    pick(panel.advanced.device, "cuda" if reason == "a GPU" else "auto")
    if reason == "an older model":
        rewritten(model)
    host.dialogs.answers += [False] if reason else []
    if reason == "training":
        host.load_module("MRSynthesisTrainer")
        with pytest.raises(Cancelled):
            sys.modules["MRSynthesisTrainer"].MRSynthesisTrainerLogic().train(tmp_path, tmp_path / "run")
    else:
        panel.synthesis.select_model("tiny")
        panel.synthesis.start_from(loading.add_phantom())
    assert ["torch" in question for question in host.dialogs.shown] == ([True] if reason else [])


def write_wheel(folder, name, version, *requirements):
    info = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {requirement}\n" for requirement in requirements)
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")


def test_real_pip_may_replace_installers_and_its_refusal_is_shown(host, versions, monkeypatch, tmp_path):
    """Like light-the-torch and torch, the helper needs an older pip and setuptools. The other would change numpy."""
    for name in ("pip", "setuptools", "numpy"):
        write_wheel(tmp_path, name, "1.0")
    write_wheel(tmp_path, "helper", "1.0", "pip<2", "setuptools<2")
    write_wheel(tmp_path, "greedy", "1.0", "numpy<2")

    def run_pip(installer):
        wanted = "helper" if installer == "PyTorch" else "greedy"
        command = ["-m", "pip", "install", "--dry-run", "--ignore-installed", "--no-index", "-f", tmp_path, wanted]
        subprocess.run([sys.executable, *command], check=True, capture_output=True)

    monkeypatch.setattr(host.installers, "after", run_pip)
    del versions["torch"], versions["tqdm"]
    with pytest.raises(MRSynthError, match=r"(?s)greedy 1.0 depends on numpy<2.*\(constraint\) numpy==") as refusal:
        install_missing(ask=False, with_torch=True)
    assert "connection" not in str(refusal.value)


def test_declining_installs_nothing(host, panel, versions):
    del versions["tqdm"]
    host.dialogs.answers.append(False)
    with pytest.raises(AssertionError, match="Nothing was installed"):
        synthesize(panel, loading.add_phantom())
    assert not host.installers.installed and panel.synthesis.button.widget.enabled


def test_an_unexpected_failure_is_shown(host, panel, versions, monkeypatch):
    del versions["tqdm"]
    monkeypatch.setattr(host.installers, "after", lambda installer: {}["wheel"])
    host.dialogs.answers.append(True)
    with pytest.raises(AssertionError, match="KeyError: 'wheel'"):
        synthesize(panel, loading.add_phantom())
    assert panel.synthesis.button.widget.enabled


def test_an_old_package_is_not_replaced(host, logic, versions):
    versions["pydicom"] = "2.4.4"
    with pytest.raises(MRSynthError, match=r"pydicom>=3.0.1, but 2.4.4 is installed"):
        logic.install_packages()
    assert not host.installers.installed


def test_the_pytorch_extension_is_asked_for(versions, monkeypatch):
    del versions["torch"]
    monkeypatch.setitem(sys.modules, "PyTorchUtils", None)
    with pytest.raises(MRSynthError, match="Install the PyTorch extension"):
        install_missing(with_torch=True)


def test_slicer_for_macos_is_not_given_a_torch_that_cannot_work(host, versions, monkeypatch):
    versions["torch"] = "2.2.2"
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    install_missing()
    with pytest.raises(MRSynthError, match="Slicer for macOS"):
        install_missing(with_torch=True)
    assert not host.installers.installed


def test_an_older_slicer_is_told_so(host, monkeypatch):
    monkeypatch.setitem(sys.modules, "slicer.packaging", None)
    assert "Slicer 5.12" in host.open_panel("MRSynthesis").panel.problem.text
