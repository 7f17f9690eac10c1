"""From a source volume to a synthetic one on the same grid."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np
import SimpleITK as sitk

from mrsynth.devices import choose_device
from mrsynth.errors import MRSynthError
from mrsynth.models.catalogue import DEFAULT_MODEL, find_model
from mrsynth.models.description import EXPECTED_ERROR, IMAGE
from mrsynth.models.storage import load_generator
from mrsynth.preprocessing.axial import AxialView
from mrsynth.preprocessing.grid import SliceGrid
from mrsynth.preprocessing.head import find_head, guess_contrast, shows_fat
from mrsynth.preprocessing.intensity import output_top, source_window, tissue_share
from mrsynth.progress import Progress, part, silent
from mrsynth.synthesis.inference import SliceRunner
from mrsynth.synthesis.suitability import judge
from mrsynth.volumes.provenance import Provenance, mark_synthetic


@dataclass(frozen=True)
class Synthesis:
    """Float32 volumes on the source's grid, marked synthetic."""

    image: sitk.Image
    expected_error: sitk.Image | None  # expected absolute difference from an acquired image, in the image's units
    warnings: tuple[str, ...]


class Synthesizer:
    """A loaded model, to call on any number of volumes."""

    def __init__(self, model: str | Path = DEFAULT_MODEL, device: str = "auto", reverse: bool = False) -> None:
        self.info = find_model(model)
        self.description = self.info.description.reversed() if reverse else self.info.description
        generator = load_generator(self.info, reverse)
        self._multiple = cast(int, generator.multiple)
        self._least_side = 0 if generator.local else self.description.preprocessing.size
        self._runner = SliceRunner(generator, self.description.preprocessing, choose_device(device))

    def __call__(
        self, image: sitk.Image, *, uncertainty: bool = False, force: bool = False, progress: Progress = silent
    ) -> Synthesis:
        """Raises `Unsuitable` for a source that is certainly wrong for the model, unless forced."""
        settings, names = self.description.preprocessing, self.description.architecture.outputs
        if uncertainty and EXPECTED_ERROR not in names:
            raise MRSynthError(f"The model {self.info.name} gives no expected error. The unet recipes train one.")
        progress(0, "Finding the head")
        view = AxialView.of(image)
        head = find_head(view, guess_contrast(image))
        warnings = judge(image, head, self.description).enforce(force)
        grid = SliceGrid.around(view, head, settings, multiple=self._multiple, least_side=self._least_side)
        weight = grid.head_weight()
        slices = grid.sample(source_window(settings.source_scale, head), weight)
        outputs = dict(zip(names, self._runner(slices, grid.neighbour_step, part(progress, 0.1, 0.9)), strict=True))
        progress(0.9, "Resampling")
        weight *= output_top(settings.target_scale, outputs[IMAGE], weight > 0.5) / 2
        if settings.source_scale == "ct-centred" and shows_fat(head.voxels):
            weight *= grid.from_coarse(tissue_share(head.voxels))
        provenance = Provenance(self.info.name, self.info.identity, self.description.target, warnings=warnings)

        def finish(output: np.ndarray, kind: str) -> sitk.Image:
            volume = view.restore(grid.put_back((output + 1).clip(0, 2) * weight))
            mark_synthetic(volume, replace(provenance, kind=kind))
            return volume

        error = finish(outputs[EXPECTED_ERROR], "expected error") if uncertainty else None
        return Synthesis(finish(outputs[IMAGE], "image"), error, warnings)
