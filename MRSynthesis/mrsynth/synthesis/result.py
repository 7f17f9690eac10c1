"""What a synthesis gives. Needs no torch."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import SimpleITK as sitk

from mrsynth.core.contrasts import Contrast
from mrsynth.core.notices import Notice
from mrsynth.volumes.provenance import OutputKind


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

    def _repr_png_(self) -> bytes:
        """Jupyter shows this."""
        return _picture(self.source, self.outputs.values())


class Syntheses(dict[Contrast, Synthesis]):
    """The results of several targets, by contrast."""

    def _repr_png_(self) -> bytes:
        results = list(self.values())
        return _picture(results[0].source, (result.image for result in results))


def _picture(source: sitk.Image, volumes: Iterable[sitk.Image]) -> bytes:
    from mrsynth.reporting.pictures import png, synthesis_picture  # only a notebook pays for Pillow

    return png(synthesis_picture(source, list(volumes)))
