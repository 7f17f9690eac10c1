"""Everything that the panel does, for scripts and the Python console too."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleLogic

from mrsynth.models import catalogue
from mrsynth.models.description import ModelInfo
from MRSynthesisLib import installer
from MRSynthesisLib.jobs import Job, shared_runner
from MRSynthesisLib.scene.settings import Settings
from MRSynthesisLib.steps import Steps
from MRSynthesisLib.work import export, showing, synthesis

VolumeNode = slicer.vtkMRMLScalarVolumeNode


class MRSynthesisLogic(ScriptedLoadableModuleLogic):
    """Long work returns a `Job` at once. `job.wait()` gives its result, or raises an `MRSynthError` with the cause:

    t2 = MRSynthesisLogic().synthesize(ct).wait()
    """

    def __init__(self) -> None:
        super().__init__()
        self.settings = Settings(self.getParameterNode)
        self.runner = shared_runner()

    def install_packages(self, ask: bool = True) -> None:
        """Install what the worker lacks, after one question."""
        installer.install_missing(ask)

    def models(self) -> list[ModelInfo]:
        return catalogue.list_models()

    def add_model(self, path: str | Path) -> ModelInfo:
        """Copy a model file into the user's folder, which the command line shares."""
        return catalogue.add_model(Path(path))

    def choose_model(self, source: VolumeNode, preferred: str = catalogue.DEFAULT_MODEL) -> Job[ModelInfo | None]:
        """The model that suits the volume best, `preferred` among equals; None if all would refuse it."""
        return self.runner.start(synthesis.choose_model(source, preferred))

    def synthesize(
        self,
        source: VolumeNode,
        model: str | Path | None = None,
        output: VolumeNode | None = None,
        *,
        device: str = "auto",
        expected_error: bool = True,
        force: bool = False,
        show: bool = True,
    ) -> Job[VolumeNode]:
        """`model` is a name or a file; None takes the one that suits the source. `output` is an earlier result to
        replace. An unsuitable source raises `Doubt`, unless forced."""

        def steps() -> Steps[VolumeNode]:
            result = yield from synthesis.synthesize(source, model, output, device, expected_error, force)
            if show:
                yield from showing.show_result(result, self.settings)
            return result

        return self.runner.start(steps())

    def synthesize_files(
        self, inputs: Sequence[str | Path], output: str | Path, **options: Any
    ) -> Job[list[dict[str, Any]]]:
        """A batch, from disk to disk, with the options of `mrsynth.synthesize`. The result has, for each input, its
        `source`, `output`, `error`, `skipped` and `warnings`."""
        paths = [Path(inputs)] if isinstance(inputs, str | Path) else [Path(path) for path in inputs]
        return self.runner.start(synthesis.synthesize_files(paths, Path(output), options))

    def export(self, volume: VolumeNode, destination: str | Path) -> Job[export.Export]:
        """Write a marked NIfTI, NRRD or MetaImage file or, for any other name, a DICOM series in that new folder."""
        return self.runner.start(export.export(volume, Path(destination).absolute()))

    def show_result(self, result: VolumeNode) -> Job[None]:
        """Source and result side by side, in linked views."""
        return self.runner.start(showing.show_result(result, self.settings))

    def show_expected_error(self, result: VolumeNode, visible: bool = True) -> Job[None]:
        """Lay the expected error over the result, or take it away."""
        return self.runner.start(showing.show_expected_error(result, visible, self.settings))

    def restore_layout(self) -> None:
        showing.restore_layout(self.settings)
