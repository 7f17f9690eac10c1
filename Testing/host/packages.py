"""Slicer's installers. They check real package metadata, and record what they are asked to install."""

import importlib.metadata
import os
from pathlib import Path
from types import ModuleType
from urllib.parse import urlparse
from urllib.request import url2pathname

from packaging.requirements import Requirement


class Installers:
    def __init__(self):
        self.installed = []  # (installer, requirements, the lines of its constraints file)

        # Base/Python/slicer/packaging.py
        self.packaging = ModuleType("slicer.packaging")
        self.packaging.pip_check = pip_check
        self.packaging.pip_install = self._pip_install

        # fepegar/SlicerPyTorch PyTorchUtils/PyTorchUtils.py
        self.pytorch_utils = ModuleType("PyTorchUtils")
        self.pytorch_utils.PyTorchUtilsLogic = type("PyTorchUtilsLogic", (), {"installTorch": self._install_torch})

    def _pip_install(self, requirements, constraints=None, *, requester=None):
        self.installed.append(("pip", list(requirements), Path(constraints).read_text().splitlines()))

    def _install_torch(self, askConfirmation=False, forceComputationBackend=None, torchVersionRequirement=None):
        assert not askConfirmation, "That would be a second question."
        # It runs pip in a child that inherits the environment: slicer.util.executePythonModule.
        constraints = Path(url2pathname(urlparse(os.environ["PIP_CONSTRAINT"].split()[-1]).path))
        self.installed.append(("PyTorch", [f"torch{torchVersionRequirement}"], constraints.read_text().splitlines()))
        return ModuleType("torch")


def pip_check(req):
    requirement = Requirement(req)
    try:
        return importlib.metadata.version(requirement.name) in requirement.specifier
    except importlib.metadata.PackageNotFoundError:
        return False
