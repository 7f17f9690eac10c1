"""Small helpers for drawing slices."""

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk
from PIL import Image, ImageDraw, ImageFont

from mrsynth.preprocessing.axial import AxialView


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
