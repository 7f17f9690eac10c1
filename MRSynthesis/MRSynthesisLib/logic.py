"""Everything that the panel does, for scripts and the Python console too."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModuleLogic

from mrsynth.evaluation.study import Trial
from mrsynth.models import catalogue
from mrsynth.models.description import ModelInfo
from MRSynthesisLib import installer
from MRSynthesisLib.jobs import Job, shared_runner
from MRSynthesisLib.scene import views
from MRSynthesisLib.scene.settings import Settings
from MRSynthesisLib.steps import Steps
from MRSynthesisLib.work import comparison, export, reader_study, registration, showing, synthesis

VolumeNode: TypeAlias = slicer.vtkMRMLScalarVolumeNode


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

    def choose_model(self, source: VolumeNode, prefer: str = catalogue.DEFAULT_MODEL) -> Job[ModelInfo | None]:
        """The model that suits the volume best, `prefer` among equals; None if all would refuse it."""
        return self.runner.start(synthesis.choose_model(source, prefer))

    def synthesize(
        self,
        source: VolumeNode,
        model: str | Path | None = None,
        output: VolumeNode | None = None,
        *,
        prefer: str = catalogue.DEFAULT_MODEL,
        device: str = "auto",
        expected_error: bool = True,
        force: bool = False,
        show: bool = True,
    ) -> Job[VolumeNode]:
        """`model` is a name or a file; None takes the one that suits the source, `prefer` among equals. `output` is
        an earlier result to replace. An unsuitable source raises `Doubt`, unless forced."""

        def steps() -> Steps[VolumeNode]:
            best = None if model else (yield from synthesis.choose_model(source, prefer))
            chosen = model or (best.path if best else prefer)
            result = yield from synthesis.synthesize(source, chosen, output, device, expected_error, force)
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

    def register(
        self, fixed: VolumeNode, moving: VolumeNode, kind: str = "rigid", *, brain: bool = False, show: bool = True
    ) -> Job[registration.Registration]:
        """`kind` is "rigid" or "affine"; with `brain`, only the brain drives it. Neither input is changed."""

        def steps() -> Steps[registration.Registration]:
            found = yield from registration.register(fixed, moving, kind, brain)
            if show:
                yield from showing.open_layout(views.PAIR, [fixed, found.volume], fixed, self.settings)
                views.overlay(showing.SOURCE_VIEW, found.volume, 0.5)
            return found

        return self.runner.start(steps())

    def compare(
        self,
        result: VolumeNode,
        acquired: VolumeNode,
        alignment: str | slicer.vtkMRMLTransformNode = "rigid",
        *,
        regions: slicer.vtkMRMLNode | None = None,
        brain: bool = False,
        absolute: bool = False,
        force: bool = False,
        show: bool = True,
    ) -> Job[comparison.Comparison]:
        """`alignment` is "rigid", "affine", "aligned", or a transform that moves `acquired` onto `result`. `regions`
        is a segmentation or a label map. Another patient or contrast raises `Doubt`, unless forced."""
        steps = comparison.compare(result, acquired, alignment, regions, brain, force)
        return self.runner.start(self._showing_comparison(steps, absolute) if show else steps)

    def check_cycle(
        self,
        result: VolumeNode,
        model: str | Path | None = None,
        *,
        device: str = "auto",
        absolute: bool = False,
        show: bool = True,
    ) -> Job[comparison.Comparison]:
        """Take a result back through its model's reverse generator, and compare that with the source."""
        steps = comparison.check_cycle(result, model, device)
        return self.runner.start(self._showing_comparison(steps, absolute) if show else steps)

    def prepare_study(
        self,
        folder: str | Path,
        datasets: Sequence[str | Path] = (),
        models: Sequence[str | Path] = (catalogue.DEFAULT_MODEL,),
        *,
        device: str = "auto",
        **options: int,
    ) -> Job[Path]:
        """Write a blinded reader study, of the datasets' pairs or else of the results compared in this scene.
        The options are `seed`, `detections` and `ratings`. `mrsynth.evaluation.study.Study` opens it."""
        return self.runner.start(reader_study.prepare(Path(folder).absolute(), datasets, models, device, options))

    def show_trial(self, trial: Trial) -> Job[None]:
        return self.runner.start(reader_study.show_trial(trial, self.settings))

    def close_trial(self) -> None:
        reader_study.remove_trial()
        self.restore_layout()

    def show_comparison(self, result: VolumeNode, absolute: bool = False) -> Job[None]:
        """Source, result, acquired scan and difference, with the table and the plot."""
        return self.runner.start(showing.show_comparison(result, absolute, self.settings))

    def show_result(self, result: VolumeNode) -> Job[None]:
        """Source and result side by side, in linked views."""
        return self.runner.start(showing.show_result(result, self.settings))

    def show_expected_error(self, result: VolumeNode, visible: bool = True) -> Job[None]:
        """Lay the expected error over the result, or take it away."""
        return self.runner.start(showing.show_expected_error(result, visible, self.settings))

    def restore_layout(self) -> None:
        showing.restore_layout(self.settings)

    def _showing_comparison(self, steps: Steps[comparison.Comparison], absolute: bool) -> Steps[comparison.Comparison]:
        found = yield from steps
        yield from showing.show_comparison(found.synthetic, absolute, self.settings)
        return found
