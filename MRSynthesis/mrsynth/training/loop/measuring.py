"""How good a run's final model is: on held-out slices, on inserted lesions, and beside the model it started from."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from torch import nn

from mrsynth.core.contrasts import Contrast
from mrsynth.core.errors import MRSynthError
from mrsynth.datasets.scans import TEST, TRAIN, VALIDATION
from mrsynth.models.description import ModelInfo, read_info
from mrsynth.models.storage import build_generator
from mrsynth.training.fine_tuning import weights_for
from mrsynth.training.loop.validation import Examples, examples_of
from mrsynth.training.objectives.base import Objective
from mrsynth.training.run.setup import RunSetup

if TYPE_CHECKING:
    import SimpleITK as sitk

    from mrsynth.evaluation.lesion_test import LesionFigures

    Figures = dict[Contrast, LesionFigures]

SCORED_SLICES = 256
LEAST_KEPT = 0.8  # of the parent's lesion contrast; below it, the run warns
CLEAR_CONTRAST = 10.0  # per cent of brain intensity; a fainter lesion's figure is mostly noise

log = logging.getLogger(__name__)


@dataclass
class Measurement:
    """Measures the `model` of the run `setup`, whose weights `objective` holds, on this kind of `device`."""

    setup: RunSetup
    objective: Objective
    model: ModelInfo
    device: str
    beside_parent: list[tuple[str, float, float]] = field(default_factory=list)  # what, the parent's, the model's

    def accuracy(self) -> str:
        """For the card: the scores on the patients who were held out."""
        parent = self._parent_network()
        sentences = [
            self._score(examples, split, remark, parent)
            for split, remark in ((TEST, "kept back"), (VALIDATION, "who also chose the best iteration"))
            for examples in examples_of(self.setup, self.objective, split, SCORED_SLICES)
        ]
        if not sentences:
            return "Not measured: no paired patient was held out of training."
        targets = self.setup.description.targets
        scales = " or ".join(dict.fromkeys(one.scale for one in targets if not one.in_hounsfield_units))
        window = f", with the {scales} window as 0 to 255" if scales else ""
        return " ".join([*sentences, f"Taken inside the head on prepared slices{window}."])

    def lesions(self) -> str:
        """For the card: the lesion test on a real scan, held out if there is one, or else on the drawn phantom."""
        description = self.setup.description
        targets = tuple(one.contrast for one in description.targets if not one.in_hounsfield_units)
        if not targets:
            return "Not measured: the test is for synthetic MR."
        try:
            image, place = self._source_scan()
            if image is None or description.sources[1:]:
                return "Not measured: the run had no scans at hand to insert them into. `mrsynth compare` measures it."
            figures = self._lesion_tests(self.model, image, targets)
            parent = self._parent()
            if parent and parent.description.source == description.source:
                shared = tuple(one for one in targets if one in parent.description.target_contrasts)
                self._compare(self._lesion_tests(parent, image, shared) if shared else {}, figures)
        except ImportError:
            return "Not measured: the training machine had no imaging libraries. `mrsynth compare` measures it."
        except MRSynthError as error:  # its text may name a file
            log.warning("The lesion test could not run: %s", error)
            return "Not measured: the test could not run on the dataset's scan."
        texts = [f"{target.label}: " * bool(targets[1:]) + figures[target].text() for target in targets]
        return f"{' '.join(texts)} Measured on {place}."

    def _score(self, examples: Examples, split: str, remark: str, parent: nn.Module | None) -> str:
        score = examples.score(examples.synthesize(self.objective.generator, self.objective))
        (factor, unit), label = examples.error_unit, examples.target.contrast.label
        patients = counted(examples.patients, f"{split} patient")
        if parent:
            before = examples.score(examples.synthesize(parent, self.objective))["mae"]
            self.beside_parent.append((f"{label} MAE{unit} on {patients}", before * factor, score["mae"] * factor))
        return (
            f"{f'{label} on' if self.setup.description.targets[1:] else 'On'} {patients}, {remark}"
            f"{', with simulated CT' * examples.simulated}: MAE {score['mae'] * factor:.1f}{unit} "
            f"(an even grey scores {examples.flat_error() * factor:.1f}{unit}), PSNR {score['psnr']:.1f} dB."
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
            log.warning(
                "Fine-tuning has faded %s to under %.0f %% of the contrast.",
                counted(faded, "inserted finding"),
                100 * LEAST_KEPT,
            )

    def _source_scan(self) -> "tuple[sitk.Image | None, str]":
        import SimpleITK as sitk

        from mrsynth.testing.phantom import NOISE, head_phantom
        from mrsynth.volumes.files import read_volume

        source = self.setup.description.source
        for split in (TEST, VALIDATION, TRAIN):
            for path, series in (stack.source_scan for stack in self.setup.stacks(split) if stack.source_scan):
                if Path(path).exists():
                    return read_volume(Path(path), series or None, source), f"one patient of the {split} split"
        if source not in NOISE:
            return None, ""
        phantom = sitk.GetImageFromArray(head_phantom(source))
        phantom.SetSpacing((1.8, 1.8, 6.0))
        return phantom, "a drawn phantom"

    def _parent(self) -> ModelInfo | None:
        """The model that the run started from, unless its file has gone or been replaced since."""
        parent = self.setup.parent
        return (
            parent if parent and parent.path.is_file() and read_info(parent.path).identity == parent.identity else None
        )

    def _parent_network(self) -> nn.Module | None:
        if not (parent := self._parent()):
            return None
        network = build_generator(self.setup.description)
        network.load_state_dict(weights_for(self.setup.description, parent))
        return network.to(next(self.objective.parameters()).device)


def counted(number: int, noun: str) -> str:
    """As in "1 patient" and "2 patients"."""
    return f"{number} {noun}{'s' * (number != 1)}"
