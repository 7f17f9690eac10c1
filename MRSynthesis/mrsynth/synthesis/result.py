"""What a synthesis gives. Needs no torch."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import SimpleITK as sitk

from mrsynth.core.contrasts import Contrast
from mrsynth.core.notices import Notice
from mrsynth.volumes.provenance import OutputKind, provenance_of

PARTIAL_BRAIN = Notice("partial-brain", "The scan does not cover the whole brain, so the volumes are partial.")


@dataclass(frozen=True)
class Segmentation:
    """A model's label map of one head CT.

    Attributes:
        labels: FreeSurfer's numbers as uint8, marked as coming from a model. `core.structures` names them.
    """

    labels: sitk.Image = field(repr=False)

    @property
    def volumes(self) -> dict[str, float]:
        """In ml, by name: "intracranial", "brain" and "ventricles", and then each label, such as "left thalamus"."""
        return dict(mark.volumes) if (mark := provenance_of(self.labels)) else {}

    @property
    def warnings(self) -> tuple[Notice, ...]:
        """What the user should know about it. Each is a text with a `code`."""
        return mark.warnings if (mark := provenance_of(self.labels)) else ()

    @property
    def is_partial(self) -> bool:
        """Whether the scan misses a part of the brain, so that the volumes are too small."""
        return any(warning.code == PARTIAL_BRAIN.code for warning in self.warnings)


@dataclass(frozen=True)
class Synthesis:
    """One target's result.

    Attributes:
        outputs: Its volumes by kind. They share one grid, and are marked synthetic.
        warnings: What the user should know about it. Each is a text with a `code`.
        source: The scan that it was made from.
    """

    outputs: Mapping[OutputKind, sitk.Image] = field(repr=False)
    warnings: tuple[Notice, ...]
    source: sitk.Image = field(repr=False)

    @property
    def image(self) -> sitk.Image:
        """The synthetic image, as float32."""
        return self.outputs[OutputKind.IMAGE]

    @property
    def expected_error(self) -> sitk.Image | None:
        """Its expected absolute difference from an acquired image, in its own unit, if that was asked for."""
        return self.outputs.get(OutputKind.EXPECTED_ERROR)

    @property
    def segmentation(self) -> Segmentation | None:
        """The label map on the same grid, if that was asked for."""
        return Segmentation(self.outputs[OutputKind.LABELS]) if OutputKind.LABELS in self.outputs else None

    def _repr_png_(self) -> bytes:
        """Jupyter shows this."""
        return _picture(self.source, (one for kind, one in self.outputs.items() if kind is not OutputKind.LABELS))


class Syntheses(dict[Contrast, Synthesis]):
    """The results of several targets, by contrast."""

    def _repr_png_(self) -> bytes:
        results = list(self.values())
        return _picture(results[0].source, (result.image for result in results))


def _picture(source: sitk.Image, volumes: Iterable[sitk.Image]) -> bytes:
    from mrsynth.reporting.pictures import png, synthesis_picture  # only a notebook pays for Pillow

    return png(synthesis_picture(source, list(volumes)))
