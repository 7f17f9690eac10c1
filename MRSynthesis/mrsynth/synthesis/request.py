"""What `synthesize` or `segment` was asked for, checked before any scan is read."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, get_args

import numpy as np
import SimpleITK as sitk

from mrsynth.core.contrasts import Contrast, parse_contrast, parse_contrasts
from mrsynth.core.errors import MRSynthError, WrongType
from mrsynth.core.progress import Progress
from mrsynth.models.anatomy import anatomy_model_for, no_labels
from mrsynth.models.catalogue import find_model
from mrsynth.models.description import ModelInfo
from mrsynth.synthesis.cubes import CubeGrid, checked_spacing
from mrsynth.synthesis.inputs import Input, as_scan
from mrsynth.synthesis.result import Syntheses
from mrsynth.synthesis.sources import Alignment, GivenScan, Sources, read_sources
from mrsynth.volumes.axial import AxialView
from mrsynth.volumes.provenance import OutputKind

if TYPE_CHECKING:
    from mrsynth.calibration import Calibration
    from mrsynth.synthesis.synthesizer import Synthesizer

Model: TypeAlias = "str | os.PathLike[str] | ModelInfo | Synthesizer"

ALL_TARGETS = "all"
REGISTRATIONS = get_args(Alignment)


@dataclass(frozen=True)
class Request:
    """All that is the same for every input. `synthesize` documents the fields."""

    model: ModelInfo
    targets: tuple[Contrast, ...]
    loaded: "Synthesizer | None"
    device: str
    allow: tuple[str, ...]
    spacing: float | None
    labels: bool
    anatomy_model: str | Path | None
    uncertainty: bool = False
    further: Sequence[GivenScan] = ()
    registration: Alignment = "rigid"

    def __post_init__(self) -> None:
        if self.registration not in REGISTRATIONS:
            raise MRSynthError(f"The registration must be one of {', '.join(REGISTRATIONS)}.")
        checked_spacing(self.spacing)
        if self.loaded and self.anatomy_model:
            raise MRSynthError("A Synthesizer has its own anatomy model. Give `anatomy_model` when it is made.")
        if self.labels and not self.anatomy:
            raise no_labels(self.model)

    @cached_property
    def anatomy(self) -> ModelInfo | None:
        """The anatomy model that follows the model, if any does."""
        return self.loaded.anatomy_model if self.loaded else anatomy_model_for(self.model, self.anatomy_model)

    @property
    def settings(self) -> tuple[object, ...]:
        """What decides the results, beside the scans and the model."""
        cubes = (float(self.spacing), self.anatomy and self.anatomy.identity) if self.spacing else ()
        return (self.registration, *cubes)

    def identity(self, kind: OutputKind) -> str:
        """Of the model whose mark an output of this `kind` bears."""
        return self.anatomy.identity if kind is OutputKind.LABELS and self.anatomy else self.model.identity

    def depth(self, image: sitk.Image) -> int:
        """How many slices the results of this `image` have."""
        return CubeGrid.over(AxialView.of(image), self.spacing).shape[0] if self.spacing else image.GetDepth()

    def read(self, given: Input) -> Sources:
        first = GivenScan(given.scan, self.model.description.source, given.series)
        return read_sources(first, list(self.further), self.allow)

    def calibrate(self, sources: Sources) -> "list[Calibration]":
        """Each scan, in the model's order."""
        from mrsynth.calibration import calibrate  # late, so that a scan is read while SciPy loads

        pairs = zip(self.model.description.source_contrasts, (sources.image, *sources.further.values()), strict=True)
        return [calibrate(image, contrast) for contrast, image in pairs]

    def load_model(self) -> "Synthesizer":
        from mrsynth.synthesis.synthesizer import Synthesizer  # late, so that a scan is read while the model loads

        return self.loaded or Synthesizer(self.model, self.device, anatomy_model=self.anatomy_model)

    def run(
        self, synthesizer: "Synthesizer", sources: Sources, scans: "list[Calibration]", progress: Progress
    ) -> Syntheses:
        # The results come last and need the most memory, so find out now if the system will not give it.
        volumes = len(self.targets) * (1 + self.uncertainty) + 1  # one is the working copy
        np.empty((volumes, scans[0].image.GetNumberOfPixels()), np.float32)
        return synthesizer.all_targets(
            scans[0],
            dict(zip(self.model.description.source_contrasts[1:], scans[1:], strict=True)),
            targets=self.targets,
            uncertainty=self.uncertainty,
            spacing=self.spacing,
            labels=self.labels,
            allow=self.allow,
            registration=self.registration,
            progress=progress,
            notices=sources.warnings,
        )

    def in_memory(self, given: Input, progress: Progress) -> Syntheses:
        with ThreadPoolExecutor(1) as reader:
            sources = reader.submit(self.read, given)
            scans = reader.submit(lambda: self.calibrate(sources.result()))
            return self.run(self.load_model(), sources.result(), scans.result(), progress)


def found_model(model: Model) -> tuple[ModelInfo, "Synthesizer | None"]:
    """What the argument `model` stands for, and the same if it is loaded already."""
    if isinstance(model, str | ModelInfo):
        return find_model(model), None
    if isinstance(model, os.PathLike):
        return find_model(Path(model)), None
    if not hasattr(model, "all_targets"):  # importing its class would load SciPy before the first scan is read
        raise WrongType("model", model, "a name, a path or a Synthesizer")
    return model.model, model


def chosen_targets(model: ModelInfo, target: str | None) -> tuple[Contrast, ...]:
    """`target` is None for the one that the model's name stands for, "all", or names such as "t1+flair"."""
    if target is None:
        return (model.target,)
    if not isinstance(target, str):
        raise WrongType("target", target, 'text such as "t1", "t1+t2" or "all"')
    if target.strip().lower() == ALL_TARGETS:
        return tuple(model.description.target_contrasts)
    return tuple(model.with_target(name).target for name in parse_contrasts(target))


def further_scans(model: ModelInfo, scans: Mapping[str, object], series: Mapping[str, str]) -> list[GivenScan]:
    """The scans of the model's sources after the first, in its order."""
    for name, value in (("further", scans), ("further_series", series)):
        if not isinstance(value, Mapping):
            raise WrongType(name, value, "a dictionary by contrast")
    given = {parse_contrast(name): as_scan(scan, f"further['{name}']") for name, scan in scans.items()}
    numbers = {parse_contrast(name): number for name, number in series.items()}
    model.check_further_sources(given)
    if strays := numbers.keys() - given.keys():
        raise MRSynthError(f"A series was chosen for {min(strays)}, but no such scan was given.")
    return [GivenScan(given[name], name, numbers.get(name)) for name in model.description.source_contrasts[1:]]
