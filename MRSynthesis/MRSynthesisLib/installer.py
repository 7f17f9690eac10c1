"""Installs the Python packages that the worker needs. Whatever is installed already keeps its version."""

import importlib.metadata
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from subprocess import CalledProcessError
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _

from mrsynth.errors import MRSynthError
from mrsynth.scratch import scratch_folder
from MRSynthesisLib.steps import Cancelled

# The dependencies of pyproject.toml, which is not part of an installed extension.
REQUIREMENTS = {
    "charset-normalizer": ">=3",
    "numpy": ">=2.0",
    "pillow": ">=11",
    "pydicom": ">=3.0",
    "safetensors": ">=0.4.3",
    "scikit-image": ">=0.24",
    "scipy": ">=1.13",
    "SimpleITK": ">=2.5",
    "torch": ">=2.6",
    "tqdm": ">=4.66",
}


def missing_packages() -> list[str]:
    """Reads only metadata: nothing is imported."""
    try:
        from slicer.packaging import pip_check
    except ImportError as error:
        raise MRSynthError(_("MRSynthesis needs Slicer 5.12 or later.")) from error
    return [name for name, versions in REQUIREMENTS.items() if not pip_check(name + versions)]


def install_missing(ask: bool = True) -> None:
    if not (missing := missing_packages()):
        return
    installed = {package.name: package.version for package in reversed(list(importlib.metadata.distributions()))}
    _refuse_replacing(missing, installed)
    torch_installer = _torch_installer() if "torch" in missing else None
    question = _("MRSynthesis needs these Python packages: {packages}.\n\nDownload and install them now?")
    if ask and not slicer.util.confirmOkCancelDisplay(
        question.format(packages=", ".join(missing)), textFormat=qt.Qt.PlainText
    ):
        raise Cancelled(_("Nothing was installed."))
    with scratch_folder() as folder:
        constraints = folder / "installed.txt"
        constraints.write_text("".join(f"{name}=={version}\n" for name, version in installed.items() if name))
        try:
            if torch_installer:
                with _constraining_pip(constraints):
                    torch_installer.installTorch(False, None, REQUIREMENTS["torch"])
            if others := [name + REQUIREMENTS[name] for name in missing if name != "torch"]:
                slicer.packaging.pip_install(others, constraints, requester="MRSynthesis")
        except (CalledProcessError, ImportError, OSError) as error:  # installTorch ends by importing torch
            cause = _("Installing failed ({error}). Check the connection; the application log has pip's output.")
            raise MRSynthError(cause.format(error=error)) from error


def _refuse_replacing(missing: list[str], installed: dict[str, str]) -> None:
    versions = {name.lower().replace("_", "-"): version for name, version in installed.items() if name}
    for name in missing:
        if version := versions.get(name.lower()):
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
def _constraining_pip(constraints: Path) -> Iterator[None]:
    """`installTorch` takes no constraints, but its pip reads them from the environment, split at spaces."""
    before = os.environ.get("PIP_CONSTRAINT")
    os.environ["PIP_CONSTRAINT"] = f"{before or ''} {constraints.as_uri()}".strip()
    try:
        yield
    finally:
        del os.environ["PIP_CONSTRAINT"]
        if before is not None:
            os.environ["PIP_CONSTRAINT"] = before
