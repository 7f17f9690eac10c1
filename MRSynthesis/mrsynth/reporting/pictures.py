"""Pictures of slices: several volumes side by side, with captions that say which is synthetic."""

import io
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
import SimpleITK as sitk
from PIL import Image, ImageDraw, ImageFont

from mrsynth.calibration import modality_of
from mrsynth.core.contrasts import CT
from mrsynth.core.notices import CAUTION
from mrsynth.core.scales import CT_WINDOW_HU
from mrsynth.reporting.html import Plane
from mrsynth.volumes.axial import AxialView
from mrsynth.volumes.provenance import provenance_of

PLANES = ("Axial", "Coronal", "Sagittal")  # across each axis of an axial view
REPORT_PIXELS, SYNTHESIS_PIXELS, CAPTION_PIXELS = 300, 448, 24  # the width of a panel, and the height of its caption
CAPTION_LETTERS = 36
HEADROOM = 1.1  # without it, the white matter of a T1 would be white
MARGIN_MM = 8.0  # round the head
LEAST_SLICES = 3  # for a coronal or a sagittal picture
SOFT_TISSUE_WINDOW_HU = (-160.0, 240.0)  # for a synthetic CT, whose point is the bone
DIFFERENCE_COLOURS = ((33, 102, 172), (247, 247, 247), (178, 24, 43))  # too dark, equal, too bright
_PALETTE = np.transpose([np.interp(range(256), (0, 128, 255), band) for band in np.transpose(DIFFERENCE_COLOURS)])

Where = slice | tuple[int | slice, ...]
"""An index into a volume's array."""


def grey(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Window to uint8."""
    return np.rint(((values.astype(np.float32) - low) / (high - low)).clip(0, 1) * 255).astype(np.uint8)


def display_window(voxels: np.ndarray, is_ct: bool) -> tuple[float, float]:
    """A brain window for a CT in HU; for MR, nearly all of the range of its `voxels`."""
    if is_ct:
        return 0.0, CT_WINDOW_HU
    low, high = np.percentile(voxels[:: 1 + len(voxels) // 64, ::4, ::4], [1, 99.8])
    return float(low), float(low + HEADROOM * max(high - low, 1e-6))


def upright(image: sitk.Image) -> np.ndarray:
    """A copy that runs superior, posterior, left, so that each slice shows as radiologists view it."""
    view = AxialView.of(image)
    return view.voxels.copy()


def side_by_side(panels: Sequence[tuple[str, np.ndarray]]) -> Image.Image:
    """Captioned uint8 slices of one size, in a row. A copy of the picture thus still says which is synthetic."""
    picture = Image.fromarray(np.hstack([pixels for _, pixels in panels]))
    width = picture.width // len(panels)
    for index, (caption, _) in enumerate(panels):
        lettering = _lettering(caption, width)
        picture.paste(lettering, (index * width, 0), lettering)
    return picture


@lru_cache(maxsize=16)  # drawing the letters takes longer than all else in a row
def _lettering(caption: str, width: int) -> Image.Image:
    text, strip = " ".join(caption.split()), Image.new("RGBA", (width, 2 * CAPTION_PIXELS))
    if len(text) > CAPTION_LETTERS:
        text = f"{text[: CAPTION_LETTERS - 13]}...{text[-10:]}"
    font = ImageFont.load_default(min(16, max(10, width // 21)))
    ImageDraw.Draw(strip).text((6, 4), text, fill="white", font=font, stroke_width=1, stroke_fill="black")
    return strip


def stacked(rows: Sequence[Image.Image]) -> Image.Image:
    """The `rows`, one below another."""
    sheet, top = Image.new(rows[0].mode, (max(row.width for row in rows), sum(row.height for row in rows))), 0
    for row in rows:
        sheet.paste(row, (0, top))
        top += row.height
    return sheet


def png(picture: Image.Image) -> bytes:
    picture.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


class SlicePictures:
    """Collects slices of one volume after another, so that none of the volumes need be kept.

    Args:
        grid: Every volume is laid out like its voxels.
        regions: Gives the head and the brain in a part of the grid. The pictures are cut to the head.
        counts: The most slices to take in each of the three planes. The one with the most brain is always among them.
        pixels: The width of a panel.
    """

    def __init__(
        self,
        grid: AxialView,
        regions: Callable[[Where], tuple[np.ndarray, np.ndarray]],
        counts: Sequence[int],
        pixels: int = REPORT_PIXELS,
    ) -> None:
        self._spacing, self._pixels, shape = np.array(grid.spacing), pixels, grid.voxels.shape
        steps = 1 + np.array(shape) // 128
        head, brain = regions(tuple(slice(None, None, step) for step in steps))
        self._box: list[range] = []
        self._indices: dict[int, list[int]] = {}  # by axis
        self._first: dict[int, int] = {}
        for axis, (count, step, size) in enumerate(zip(counts, steps, shape, strict=True)):
            head_areas, brain_areas = (mask.sum(axis=tuple({0, 1, 2} - {axis})) for mask in (head, brain))
            reached = step * np.flatnonzero(head_areas if head.any() else head_areas + 1)
            margin = round(MARGIN_MM / self._spacing[axis])
            self._box.append(range(max(0, reached[0] - margin), min(size, reached[-1] + margin + 1)))
            if count and (axis == 0 or shape[0] >= LEAST_SLICES):
                first = int(step * np.lexsort((head_areas, brain_areas))[-1])
                indices = [index for index in _through(first, reached, count) if reached[0] <= index <= reached[-1]]
                self._indices[axis] = indices or [first]
                self._first[axis] = self._indices[axis].index(first)
        self._panels: list[tuple[str, dict[int, list[np.ndarray]]]] = []

    def add(self, caption: str, voxels: np.ndarray, window: tuple[float, float]) -> None:
        """Add a panel that shows `voxels` in a grey `window`."""
        self.add_drawn(caption, lambda where: grey(voxels[where], *window))

    def add_difference(self, caption: str, difference: Callable[[Where], np.ndarray], colour_range: float) -> None:
        """Add a panel in colours that saturate where the `difference` reaches plus or minus `colour_range`."""
        palette = _PALETTE.astype(np.uint8)
        self.add_drawn(caption, lambda where: palette[grey(difference(where), -colour_range, colour_range)])

    def add_drawn(self, caption: str, draw: Callable[[Where], np.ndarray]) -> None:
        """Add a panel whose slices `draw` gives as uint8, in grey or in RGB."""
        slices = {axis: [self._slice(draw, axis, index) for index in some] for axis, some in self._indices.items()}
        self._panels.append((caption, slices))

    def row(self, axis: int = 0, index: int = 0) -> Image.Image:
        """The panels of one of the slices that were taken across `axis`."""
        return side_by_side([(caption, slices[axis][index]) for caption, slices in self._panels])

    def planes(self) -> list[Plane]:
        """All the rows, for a page."""
        return [
            Plane(PLANES[axis], [_jpeg(self.row(axis, index)) for index in range(len(indices))], self._first[axis])
            for axis, indices in self._indices.items()
        ]

    def _slice(self, draw: Callable[[Where], np.ndarray], axis: int, index: int) -> np.ndarray:
        # Voxels much finer than the picture's pixels are skipped, so that a huge volume takes no longer.
        where: list[int | slice] = [
            slice(span.start, span.stop, 1 + len(span) // (2 * self._pixels)) for span in self._box
        ]
        where[axis] = index
        pixels = draw(tuple(where))
        mm = self._spacing * [len(span) for span in self._box]
        height, width = np.ceil(np.delete(mm, axis) * self._pixels / mm.max()).astype(int).tolist()
        resized = Image.fromarray(pixels[::-1] if axis else pixels).resize((width, height), Image.Resampling.BICUBIC)
        panel = Image.new("RGB", (self._pixels, CAPTION_PIXELS + height))
        panel.paste(resized, ((self._pixels - width) // 2, CAPTION_PIXELS))
        return np.asarray(panel)


def synthesis_picture(source: sitk.Image, results: Sequence[sitk.Image | None]) -> Image.Image:
    """The axial slice with the most tissue, of a source and of its `results`, above the caution.

    The results are marked synthetic and share one grid. The first is an image; any other may be None.
    """
    images = [image for image in results if image is not None]
    if not source.IsSameImageGeometryAs(images[0]):
        air = float(sitk.GetArrayViewFromImage(source).min())
        source = sitk.Resample(source, images[0], sitk.Transform(), sitk.sitkLinear, air)
    first = AxialView.of(images[0])

    def tissue(where: Where) -> tuple[np.ndarray, np.ndarray]:
        inside = first.voxels[where] > first.voxels[where].mean()
        return inside, inside

    pictures = SlicePictures(first, tissue, (1, 0, 0), SYNTHESIS_PIXELS)
    for image in (source, *images):
        view = AxialView.of(image)
        caption, window = _caption_and_window(image, view.voxels)
        pictures.add(caption, view.voxels, window)
    row = pictures.row()
    caution = Image.new("RGB", (row.width, CAPTION_PIXELS))
    ImageDraw.Draw(caution).text((6, 4), CAUTION, fill="white", font=ImageFont.load_default(14))
    return stacked([row, caution])


def _caption_and_window(image: sitk.Image, voxels: np.ndarray) -> tuple[str, tuple[float, float]]:
    mark = provenance_of(image)
    if mark is None:
        modality = modality_of(image)
        return modality.name, display_window(voxels, modality is CT)
    if mark.kind != "image":
        return f"SYNTHETIC {mark.label}: {mark.kind}", display_window(voxels, False)
    return f"SYNTHETIC {mark.label}", SOFT_TISSUE_WINDOW_HU if mark.unit == CT.unit else display_window(voxels, False)


def _jpeg(picture: Image.Image) -> bytes:
    picture.save(file := io.BytesIO(), "JPEG", quality=88)
    return file.getvalue()


def _through(first: int, reached: np.ndarray, count: int) -> range:
    """About `count` evenly spaced indices over the span of `reached`, of which `first` is one."""
    step = -(-int(reached[-1] - reached[0] + 1) // count)
    return range(first % step, reached[-1] + 1, step)
