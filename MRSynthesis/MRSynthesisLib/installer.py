"""Installs the Python packages that the worker needs. Whatever Slicer may import keeps its version."""

import importlib.metadata
import os
import platform
import re
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from subprocess import CalledProcessError
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from mrsynth.core.errors import MRSynthError
from mrsynth.outputs.scratch import scratch_folder
from MRSynthesisLib.steps import Cancelled

# The dependencies of pyproject.toml, which is not part of an installed extension.
REQUIREMENTS = {
    "nibabel": ">=5.2",
    "numpy": ">=2.0",
    "onnx": ">=1.17",
    "onnxruntime": ">=1.20",
    "pillow": ">=11",
    "pydicom": ">=3.0.1",
    "safetensors": ">=0.4.3",
    "scikit-image": ">=0.24",
    "scipy": ">=1.13",
    "SimpleITK": ">=2.5",
    "torch": ">=2.6",
    "tqdm": ">=4.66",
}
WITH_TORCH = ("onnx", "torch")  # only training, a GPU and older model files need these
# Slicer only installs with these. The PyTorch extension must replace its pip, and torch its setuptools.
INSTALLERS = {"light-the-torch", "pip", "setuptools", "wheel"}
CAUSE_LINES = 8


def missing_packages(with_torch: bool = False) -> list[str]:
    """The requirements that are absent or too old. Reads only metadata: nothing is imported."""
    try:
        from slicer.packaging import pip_check
    except ImportError as error:
        raise MRSynthError(_("MRSynthesis needs Slicer 5.12 or later.")) from error
    wanted = [name for name in REQUIREMENTS if with_torch or name not in WITH_TORCH]
    return [name for name in wanted if not pip_check(name + REQUIREMENTS[name])]


def install_missing(ask: bool = True, with_torch: bool = False) -> None:
    """Install the missing packages, after one question unless `ask` is false."""
    if not (missing := missing_packages(with_torch)):
        return
    if "torch" in missing and (platform.system(), platform.machine()) == ("Darwin", "x86_64"):
        raise MRSynthError(_("This needs a PyTorch that Slicer for macOS cannot run. Use the mrsynth command instead."))
    installed = _installed_versions()
    _refuse_replacing(missing, installed)
    torch_installer = _torch_installer() if "torch" in missing else None
    question = _("MRSynthesis needs these Python packages: {packages}.\n\nDownload and install them now?")
    if torch_installer:
        question += " " + _("PyTorch (torch) takes up to 3 GB. Training, a GPU and older model files need it.")
    if ask and not slicer.util.confirmOkCancelDisplay(
        question.format(packages=", ".join(missing)), textFormat=qt.Qt.PlainText
    ):
        raise Cancelled(_("Nothing was installed."))
    with scratch_folder() as folder:
        constraints, log = folder / "installed.txt", folder / "pip.log"
        pins = [f"{name}=={version}\n" for name, version in installed.items() if name not in INSTALLERS]
        constraints.write_text("".join(pins), encoding="utf-8")
        log.touch()
        # `installTorch` takes no options for pip, which reads them from the environment too. It splits them at spaces.
        all_constraints = f"{os.environ.get('PIP_CONSTRAINT', '')} {constraints.as_uri()}".strip()
        try:
            with _environment(PIP_CONSTRAINT=all_constraints, PIP_LOG=str(log), PIP_PREFER_BINARY="1"):
                if torch_installer:
                    torch_installer.installTorch(False, None, REQUIREMENTS["torch"])
                if others := [name + REQUIREMENTS[name] for name in missing if name != "torch"]:
                    slicer.packaging.pip_install(others, requester="MRSynthesis")
        except CalledProcessError as error:
            raise _failure(_pips_cause(log.read_text("utf-8", "replace")) or str(error)) from error
        except (ImportError, OSError, RuntimeError) as error:  # installTorch ends by importing torch
            raise _failure(str(error)) from error


def _failure(cause: str) -> MRSynthError:
    return MRSynthError(_("Installing failed. The application log has the whole output.\n{cause}").format(cause=cause))


def _pips_cause(log: str) -> str:
    """From the log of pip's last run: its first error, after the last sign of a bad connection if there is one."""
    text = re.sub(r"(?m)^\d{4}-\S+ +", "", log).rpartition("Using pip ")[2]  # each line begins with the time
    retries = re.findall(r"WARNING: Retrying .*", text)
    error = re.search(r"(?ms)^ERROR: (?!Ignored).*?(?=^To fix this|^Exception information|^Traceback|\Z)", text)
    lines = [*retries[-1:], *filter(None, error[0].splitlines())] if error else []
    return "\n".join(textwrap.shorten(line, 300) for line in lines[:CAUSE_LINES])


def _installed_versions() -> dict[str, str]:
    """By each package's name as pip compares it. Of two copies, the first on the path counts."""
    packages = [package for package in importlib.metadata.distributions() if package.name]
    return {_canonical(package.name): package.version for package in reversed(packages)}


def _canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _refuse_replacing(missing: list[str], installed: dict[str, str]) -> None:
    for name in missing:
        if version := installed.get(_canonical(name)):
            cause = _(
                "MRSynthesis needs {name}{wanted}, but {version} is installed, and other modules may rely on it. "
                "Update or uninstall it yourself (torch in the PyTorch Utils module), and restart Slicer."
            )
            raise MRSynthError(cause.format(name=name, wanted=REQUIREMENTS[name], version=version))


def _torch_installer() -> Any:
    """The PyTorch extension picks the build that suits the graphics driver."""
    try:
        import PyTorchUtils
    except ImportError as error:
        cause = _("PyTorch is missing. Install the PyTorch extension in the Extensions Manager, and restart Slicer.")
        raise MRSynthError(cause) from error
    return PyTorchUtils.PyTorchUtilsLogic()


@contextmanager
def _environment(**values: str) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)
