"""Small helpers for drawing slices."""

import io
from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk
from PIL import Image, ImageDraw, ImageFont

from mrsynth.calibration import modality_of
from mrsynth.core.caution import CAUTION
from mrsynth.core.contrasts import CT
from mrsynth.core.windows import CT_WINDOW_HU
from mrsynth.volumes.axial import AxialView
from mrsynth.volumes.provenance import provenance_of

PANEL_PIXELS = 448  # the longer side of a slice in `synthesis_picture`
LEAST_PANEL_WIDTH = 360  # two panels must hold the caution
CAPTION_PIXELS = 24
MARGIN_MM = 8
SOFT_TISSUE_WINDOW_HU = (-160.0, 240.0)  # for a synthetic CT, whose point is the bone


def grey(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """Window to uint8."""
    return np.rint(((values.astype(np.float32) - low) / (high - low)).clip(0, 1) * 255).astype(np.uint8)


def upright(image: sitk.Image) -> np.ndarray:
    """A copy that runs superior, posterior, left, so that each slice shows as radiologists view it."""
    view = AxialView.of(image)
    return view.voxels.copy()


def side_by_side(panels: Sequence[tuple[str, np.ndarray]]) -> Image.Image:
    """Captioned uint8 slices of one size, in a row."""
    picture = Image.fromarray(np.hstack([pixels for _, pixels in panels]))
    width = picture.width // len(panels)
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(max(10, width // 28))
    for index, (caption, _) in enumerate(panels):
        draw.text((index * width + 6, 4), caption, fill="white", font=font, stroke_width=1, stroke_fill="black")
    return picture


def synthesis_picture(source: sitk.Image, results: Sequence[sitk.Image | None]) -> Image.Image:
    """The axial slice with the most tissue, of a source and of its `results`, above the caution.

    The results are marked synthetic and lie on the source's grid. The first is an image; any may be None.
    """
    images = [source, *(image for image in results if image is not None)]
    views = [AxialView.of(image) for image in images]
    sample = views[1].voxels[:, ::4, ::4]
    level = int((sample > sample.mean()).sum(axis=(1, 2)).argmax())
    pixel_mm = np.array(views[0].spacing[1:])
    box = _box_around(views[1].voxels[level], np.ceil(MARGIN_MM / pixel_mm).astype(int))
    size_mm = views[0].voxels[level][box].shape * pixel_mm
    height, width = np.ceil(size_mm * PANEL_PIXELS / size_mm.max()).astype(int).tolist()
    padding = ((CAPTION_PIXELS,) * 2, (max(0, LEAST_PANEL_WIDTH - width) // 2,) * 2)
    panels = []
    for image, view in zip(images, views, strict=True):
        plane = view.voxels[level][box]
        caption, window = _caption_and_window(image, plane)
        resized = Image.fromarray(grey(plane, *window)).resize((width, height), Image.Resampling.BICUBIC)
        panels.append((caption, np.pad(np.asarray(resized), padding)))
    picture = side_by_side(panels)
    ImageDraw.Draw(picture).text((6, picture.height - 20), CAUTION, fill="white", font=ImageFont.load_default(14))
    return picture


def png(picture: Image.Image) -> bytes:
    file = io.BytesIO()
    picture.save(file, "PNG")
    return file.getvalue()


def _box_around(plane: np.ndarray, margins: np.ndarray) -> tuple[slice, ...]:
    """The rows and columns of a synthetic slice that hold more than air."""
    spans = np.nonzero(plane >= min(plane.mean(), plane.max()))
    return tuple(slice(max(0, at.min() - more), at.max() + 1 + more) for at, more in zip(spans, margins, strict=True))


def _caption_and_window(image: sitk.Image, plane: np.ndarray) -> tuple[str, tuple[float, float]]:
    low = float(plane.min())
    bright = plane[plane > plane.mean()]
    window = (low, 1.1 * float(np.quantile(bright, 0.995)) - 0.1 * low if bright.size else low + 1)
    mark = provenance_of(image)
    if mark is None:
        return (CT.name, (0, CT_WINDOW_HU)) if modality_of(image) is CT else ("MR", window)
    if mark.kind != "image":
        return f"SYNTHETIC {mark.label}: {mark.kind}", window
    return f"SYNTHETIC {mark.label}", SOFT_TISSUE_WINDOW_HU if mark.unit == CT.unit else window
