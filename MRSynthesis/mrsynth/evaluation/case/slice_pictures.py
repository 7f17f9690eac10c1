"""The slices that the reports show: several volumes side by side, in three planes."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mrsynth.core.windows import CT_WINDOW_HU
from mrsynth.evaluation.case.reference import BRAIN, HEAD, AcquiredScan, Where
from mrsynth.evaluation.metrics.scales import Window
from mrsynth.reporting.pictures import grey

PLANES = ("Axial", "Coronal", "Sagittal")  # across each axis of an axial view
PANEL_PIXELS, CAPTION_PIXELS = 300, 24
CAPTION_LETTERS = 36
HEADROOM = 1.1  # without it, the white matter of a T1 would be white
MARGIN_MM = 8.0  # round the head
LEAST_SLICES = 3  # for a coronal or a sagittal picture
DIFFERENCE_COLOURS = ((33, 102, 172), (247, 247, 247), (178, 24, 43))  # too dark, equal, too bright
_PALETTE = np.transpose([np.interp(range(256), (0, 128, 255), band) for band in np.transpose(DIFFERENCE_COLOURS)])


@dataclass(frozen=True)
class Plane:
    """The pictures of one plane, as JPEG files in memory."""

    name: str
    pictures: list[bytes]
    first: int  # the one to show first


class SlicePictures:
    """Collects slices of one volume after another, so that none of the volumes need be kept.

    Args:
        acquired: Gives the grid, and the head to which the pictures are cut.
        counts: The most slices to take in each of the three planes. The one with the most brain is always among them.
    """

    def __init__(self, acquired: AcquiredScan, counts: Sequence[int]) -> None:
        self._spacing = np.array(acquired.view.spacing)
        steps = 1 + np.array(acquired.flags.shape) // 128
        sparse = acquired.flags[tuple(slice(None, None, step) for step in steps)]
        head, brain = sparse & HEAD > 0, sparse & BRAIN > 0
        self._box: list[range] = []
        self._indices: dict[int, list[int]] = {}  # by axis
        self._first: dict[int, int] = {}
        for axis, (count, step, size) in enumerate(zip(counts, steps, acquired.flags.shape, strict=True)):
            head_areas, brain_areas = (mask.sum(axis=tuple({0, 1, 2} - {axis})) for mask in (head, brain))
            reached = step * np.flatnonzero(head_areas if head.any() else head_areas + 1)
            margin = round(MARGIN_MM / self._spacing[axis])
            self._box.append(range(max(0, reached[0] - margin), min(size, reached[-1] + margin + 1)))
            if count and (axis == 0 or len(acquired.flags) >= LEAST_SLICES):
                first = int(step * np.lexsort((head_areas, brain_areas))[-1])
                indices = [index for index in _through(first, reached, count) if reached[0] <= index <= reached[-1]]
                self._indices[axis] = indices or [first]
                self._first[axis] = self._indices[axis].index(first)
        self._panels: list[tuple[str, dict[int, list[Image.Image]]]] = []

    def add(self, caption: str, voxels: np.ndarray, window: Window) -> None:
        """Add a panel that shows `voxels`, which are laid out like the acquired scan's, in a grey `window`."""
        self._add(caption, lambda where: grey(voxels[where], *window))

    def add_difference(self, caption: str, difference: Callable[[Where], np.ndarray], colour_range: float) -> None:
        """Add a panel in colours that saturate where the `difference` reaches plus or minus `colour_range`."""
        palette = _PALETTE.astype(np.uint8)
        self._add(caption, lambda where: palette[grey(difference(where), -colour_range, colour_range)])

    def planes(self) -> list[Plane]:
        """The finished pictures."""
        return [Plane(PLANES[axis], self._rows(axis), first) for axis, first in self._first.items()]

    def _add(self, caption: str, draw: Callable[[Where], np.ndarray]) -> None:
        slices = {
            axis: [self._slice(draw, axis, index) for index in indices] for axis, indices in self._indices.items()
        }
        self._panels.append((caption, slices))

    def _slice(self, draw: Callable[[Where], np.ndarray], axis: int, index: int) -> Image.Image:
        # Voxels much finer than the picture's pixels are skipped, so that a huge volume takes no longer.
        where: list[int | slice] = [
            slice(span.start, span.stop, 1 + len(span) // (2 * PANEL_PIXELS)) for span in self._box
        ]
        where[axis] = index
        pixels = draw(tuple(where))
        mm = self._spacing * [len(span) for span in self._box]
        height, width = np.ceil(np.delete(mm, axis) * PANEL_PIXELS / mm.max()).astype(int).tolist()
        return Image.fromarray(pixels[::-1] if axis else pixels).resize((width, height), Image.Resampling.BILINEAR)

    def _rows(self, axis: int) -> list[bytes]:
        """The captions are part of each picture, so that a copy of it still says which panel is synthetic."""
        captions = _captions([caption for caption, _ in self._panels])
        files = []
        for panels in zip(*(slices[axis] for _, slices in self._panels), strict=True):
            row = Image.new("RGB", (captions.width, CAPTION_PIXELS + panels[0].height))
            row.paste(captions)
            for number, panel in enumerate(panels):
                row.paste(panel, (number * PANEL_PIXELS + (PANEL_PIXELS - panel.width) // 2, CAPTION_PIXELS))
            row.save(file := io.BytesIO(), "JPEG", quality=88)
            files.append(file.getvalue())
        return files


def display_window(voxels: np.ndarray, is_ct: bool) -> Window:
    """A brain window for a CT in HU; for MR, nearly all of the range of its `voxels`."""
    if is_ct:
        return 0.0, CT_WINDOW_HU
    low, high = np.percentile(voxels[:: 1 + len(voxels) // 64, ::4, ::4], [1, 99.8])
    return float(low), float(low + HEADROOM * max(high - low, 1e-6))


def _captions(texts: Sequence[str]) -> Image.Image:
    strip = Image.new("RGB", (len(texts) * PANEL_PIXELS, CAPTION_PIXELS))
    draw, font = ImageDraw.Draw(strip), ImageFont.load_default(15)
    for number, text in enumerate(texts):
        shown = text if len(text) <= CAPTION_LETTERS else f"{text[: CAPTION_LETTERS - 13]}...{text[-10:]}"
        draw.text(((number + 0.5) * PANEL_PIXELS, CAPTION_PIXELS / 2), " ".join(shown.split()), "white", font, "mm")
    return strip


def _through(first: int, reached: np.ndarray, count: int) -> range:
    """About `count` evenly spaced indices over the span of `reached`, of which `first` is one."""
    step = -(-int(reached[-1] - reached[0] + 1) // count)
    return range(first % step, reached[-1] + 1, step)
