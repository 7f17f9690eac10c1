"""How good a run's final model is: on held-out slices, on inserted lesions, and beside the model it started from."""

import logging
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from torch import nn

from mrsynth.core.contrasts import MR, Contrast
from mrsynth.core.errors import MRSynthError
from mrsynth.core.notices import Notice
from mrsynth.core.scales import MR_UNIT
from mrsynth.datasets.scans import TEST, TRAIN, VALIDATION
from mrsynth.evaluation.metrics.scales import HOUNSFIELD
from mrsynth.models.description import ModelInfo, ScaledContrast, read_info
from mrsynth.models.storage import build_generator
from mrsynth.training.data.batches import Pool
from mrsynth.training.data.cache import HEAD
from mrsynth.training.loop.anatomy_measuring import LESIONS, anatomy_accuracy
from mrsynth.training.loop.validation import Examples, examples_from, examples_of
from mrsynth.training.objectives.base import Objective
from mrsynth.training.run.card import counted
from mrsynth.training.run.checkpoint import weights_for
from mrsynth.training.run.setup import Run

if TYPE_CHECKING:
    import SimpleITK as sitk

    from mrsynth.evaluation.lesion_test import LesionFigures

    Figures = dict[Contrast, LesionFigures]

SCORED_SLICES = 256
INVENTION_SLICES = 32  # of each scan: about one for every 5 mm
LEAST_KEPT = 0.8  # of the parent's lesion contrast; below it, the card warns
CLEAR_CONTRAST = 10.0  # per cent of brain intensity; a fainter lesion's figure is mostly noise

log = logging.getLogger(__name__)


@dataclass
class Measurement:
    """Measures the `model` of the `run`, whose weights `objective` holds, on this kind of `device`."""

    run: Run
    objective: Objective
    model: ModelInfo
    device: str
    beside_parent: list[tuple[str, float, float]] = field(default_factory=list)  # what, the parent's, the model's
    warnings: list[Notice] = field(default_factory=list)

    def accuracy(self) -> str:
        """For the card: the scores on the patients who were held out."""
        if self.run.config.recipe.first_model:
            return anatomy_accuracy(self.run, self.objective)
        parent = self._parent_network()
        scored = [
            (examples, split, remark)
            for split, remark in ((TEST, "kept back"), (VALIDATION, "who also chose the best iteration"))
            for examples in examples_of(self.run, self.objective, split, SCORED_SLICES)
        ]
        if not scored:
            return "Not measured: no paired patient was held out of training."
        sentences = [self._score(*one, parent) for one in scored]
        if all(split != TEST for _, split, _ in scored):
            sentences.append("No patient was kept back, so the figures flatter it.")
        scales = " or ".join(dict.fromkeys(examples.scale.text for examples, _, _ in scored))
        return " ".join([*sentences, f"Taken inside the head on prepared slices, in {scales}."])

    def lesions(self) -> str:
        """For the card: how it shows inserted findings, and how often it draws one that is not there."""
        if self.run.config.recipe.first_model:
            return LESIONS
        targets = tuple(one for one in self.run.config.description.targets if not one.contrast.is_ct)
        if not targets:
            return "Not measured: the test is for synthetic MR."
        try:
            texts = [self._inserted(tuple(one.contrast for one in targets)), *map(self._invented, targets)]
        except ImportError:
            return "Not measured: the training machine had no imaging libraries. `mrsynth compare` measures it."
        return " ".join(filter(None, texts))

    def _invented(self, target: ScaledContrast) -> str:
        """On the held-out pairs' prepared slices, so that no scan is needed. Empty if there are none."""
        from mrsynth.calibration import calibrate
        from mrsynth.evaluation.lesion_test.inventions import invented_areas_mm2, inventions_text

        model, areas = self.run.config.description, []
        channels, pixel_mm = (*model.source_contrasts, target.contrast, HEAD), model.preprocessing.pixel_mm
        for stack in (*self.run.pool(channels, TEST).stacks, *self.run.pool(channels, VALIDATION).stacks):
            pool = Pool(self.run.prepared.folder, [stack], channels, model.preprocessing.neighbours)
            examples = examples_from(pool, model, target, INVENTION_SLICES)
            step_mm = stack.measures["height_mm"] / len(examples.acquired)
            synthetic, acquired = (
                _image((levels[:, 0].numpy() + 1) * MR_UNIT, (pixel_mm, pixel_mm, step_mm))
                for levels in (examples.synthesize(self.objective.generator, self.objective), examples.acquired)
            )
            with suppress(MRSynthError):  # a scan in which no brain is found does not count
                areas.append(invented_areas_mm2(synthetic, calibrate(acquired, MR)))
        label = f"{target.contrast.label}: " if len(model.targets) > 1 else ""
        return label + inventions_text(areas) if areas else ""

    def _inserted(self, targets: tuple[Contrast, ...]) -> str:
        """The lesion test on a real scan, held out if there is one, or else on the drawn phantom."""
        description = self.run.config.description
        try:
            image, place = self._source_scan()
            if image is None or description.sources[1:]:
                return "Not measured: the run had no scans at hand to insert them into. `mrsynth compare` measures it."
            figures = self._lesion_tests(self.model, image, targets)
            parent = self._parent()
            if parent and parent.description.source == description.source:
                shared = tuple(one for one in targets if one in parent.description.target_contrasts)
                self._compare(self._lesion_tests(parent, image, shared) if shared else {}, figures)
        except MRSynthError as error:  # its text may name a file
            log.warning("The lesion test could not run: %s", error)
            return "Not measured: the test could not run on the dataset's scan."
        texts = [(f"{one.label}: " if len(targets) > 1 else "") + figures[one].text() for one in targets]
        return f"{' '.join(texts)} Measured on {place}."

    def _score(self, examples: Examples, split: str, remark: str, parent: nn.Module | None) -> str:
        score = examples.score(examples.synthesize(self.objective.generator, self.objective))
        unit, label = " HU" if examples.scale is HOUNSFIELD else "", examples.target.contrast.label
        patients = counted(examples.patients, f"{split} patient")
        if parent:
            before = examples.score(examples.synthesize(parent, self.objective))["mae"]
            self.beside_parent.append((f"{label} MAE{unit} on {patients}", before, score["mae"]))
        opening = f"{label} on" if len(self.run.config.description.targets) > 1 else "On"
        simulated = ", with simulated CT" if examples.simulated else ""
        return (
            f"{opening} {patients}, {remark}{simulated}: MAE {score['mae']:.1f}{unit} "
            f"(an even grey scores {examples.flat_error():.1f}{unit}), PSNR {score['psnr']:.1f} dB."
        )

    def _lesion_tests(self, model: ModelInfo, image: "sitk.Image", targets: tuple[Contrast, ...]) -> "Figures":
        from mrsynth.evaluation.lesion_test import lesion_tests
        from mrsynth.synthesis.synthesizer import Synthesizer

        return lesion_tests(Synthesizer(model, self.device), image, targets=targets)

    def _compare(self, before: "Figures", after: "Figures") -> None:
        faded = 0
        for target, old in before.items():
            new = after[target].rows()
            self.beside_parent += [(f"{target.label} {name}", value, new[name]) for name, value in old.rows().items()]
            kept = after[target].contrast | after[target].findings
            clear = {
                name: value for name, value in (old.contrast | old.findings).items() if abs(value) > CLEAR_CONTRAST
            }
            faded += sum(kept[name] / value < LEAST_KEPT for name, value in clear.items())
        if faded:
            text = (
                f"Fine-tuning has faded {counted(faded, 'inserted finding')} to under {LEAST_KEPT:.0%} of the contrast."
            )
            self.warnings.append(Notice("faded-findings", text))

    def _source_scan(self) -> "tuple[sitk.Image | None, str]":
        from mrsynth.testing.phantom import NOISE, head_phantom
        from mrsynth.volumes.files import read_volume

        source = self.run.config.description.source
        for split in (TEST, VALIDATION, TRAIN):
            for path, series in (stack.source_scan for stack in self.run.stacks(split) if stack.source_scan):
                if Path(path).exists():
                    return read_volume(Path(path), series or None, source), f"one patient of the {split} split"
        if source not in NOISE:
            return None, ""
        return _image(head_phantom(source), (1.8, 1.8, 6.0)), "a drawn phantom"

    def _parent(self) -> ModelInfo | None:
        """The model that the run started from, unless its file has gone or been replaced since."""
        parent = self.run.config.parent
        return (
            parent if parent and parent.path.is_file() and read_info(parent.path).identity == parent.identity else None
        )

    def _parent_network(self) -> nn.Module | None:
        if not (parent := self._parent()):
            return None
        network = build_generator(self.run.config.description)
        network.load_state_dict(weights_for(self.run.config.description, parent))
        return network.to(next(self.objective.parameters()).device)


def _image(voxels: np.ndarray, spacing: tuple[float, float, float]) -> "sitk.Image":
    """Axial `voxels`, which are (slice, row, column); `spacing` is in mm, column first."""
    import SimpleITK as sitk

    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing(spacing)
    return image
