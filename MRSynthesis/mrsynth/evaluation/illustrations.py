"""The pictures and plots of the reports."""

from collections.abc import Mapping, Sequence
from html import escape

import numpy as np
import SimpleITK as sitk
from PIL import Image

from mrsynth.evaluation.alignment import same_grid
from mrsynth.evaluation.comparison import DIFFERENCE_RANGE, Comparison
from mrsynth.evaluation.reference import BRAIN, HEAD, Reference, display_window
from mrsynth.pictures import grey, side_by_side
from mrsynth.preprocessing.axial import AxialView
from mrsynth.registration.files import resample

PANEL_PIXELS, CAPTION_PIXELS = 300, 20
DIFFERENCE_COLOURS = ((33, 102, 172), (247, 247, 247), (178, 24, 43))  # too dark, equal, too bright
LINE_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")  # Okabe and Ito's
WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 560, 280, 56, 545, 28, 236


class PatientPicture:
    """The slice with the most brain: source, acquired, and each candidate that is added."""

    def __init__(self, source: sitk.Image, reference: Reference) -> None:
        self._reference = reference
        areas = [np.count_nonzero(reference.flags & region, axis=(1, 2)) for region in (BRAIN, HEAD)]
        self._index = int(np.lexsort(areas[::-1])[-1])
        view = AxialView.of(source)
        self._panels = [
            ("source", grey(view.voxels[self._index], *display_window(source))),
            ("acquired", grey(reference.view.voxels[self._index], *reference.window)),
        ]

    def add(self, caption: str, voxels: np.ndarray) -> None:
        self._panels.append((caption, grey(voxels[self._index], *self._reference.window_of(voxels))))

    def image(self) -> Image.Image:
        return _row(self._panels, self._reference.view.spacing)


def case_pictures(comparison: Comparison, source: sitk.Image | None) -> list[Image.Image]:
    """Four slices spread over the brain, each as source, synthetic, acquired and difference."""
    volumes = [("source", source, display_window(source))] if source is not None else []
    volumes += [
        ("SYNTHETIC", comparison.synthetic, comparison.window),
        ("acquired", comparison.acquired, comparison.window),
    ]
    errors = AxialView.of(comparison.difference)
    views = [(caption, AxialView.of(_on_grid(image, comparison)), window) for caption, image, window in volumes]
    slices = list(comparison.figures["brain"].slice_mae or comparison.figures["head"].slice_mae)
    rows = []
    for index in dict.fromkeys(slices[int(share * len(slices))] for share in (0.2, 0.4, 0.6, 0.8)):
        panels = [(caption, grey(view.voxels[index], *window)) for caption, view, window in views]
        panels.append((f"difference at {comparison.heights[index]:.0f} mm", _coloured(errors.voxels[index])))
        rows.append(_row(panels, errors.spacing))
    return rows


def line_plot(series: Mapping[str, Sequence[tuple[float, float]]], x_label: str, y_label: str) -> str:
    """Inline SVG. The vertical axis starts at zero."""
    xs = _ticks([x for points in series.values() for x, _ in points])
    ys = _ticks([0, *(y for points in series.values() for _, y in points)])
    marks = []
    for number, (name, points) in enumerate(series.items()):
        colour = LINE_COLOURS[number % len(LINE_COLOURS)]
        path = " ".join(f"{_across(x, xs):.1f},{_up(y, ys):.1f}" for x, y in points)
        marks.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        marks.append(_text(LEFT + 70 * number, 16, name, "start", colour))
    marks += [_text(_across(x, xs), BOTTOM + 16, f"{x:g}") for x in xs]
    return _frame([*marks, _text((LEFT + RIGHT) / 2, HEIGHT - 6, x_label)], ys, y_label)


def paired_plot(columns: Mapping[str, Sequence[float | None]], y_label: str) -> str:
    """Inline SVG: a column of dots for each model, and a line through each patient's."""
    ys = _ticks([value for values in columns.values() for value in values if value is not None])
    xs = LEFT + (np.arange(len(columns)) + 0.5) * (RIGHT - LEFT) / len(columns)
    marks = [_text(x, BOTTOM + 16 + 14 * (n % 2), name) for n, (x, name) in enumerate(zip(xs, columns, strict=True))]
    for patient in zip(*columns.values(), strict=True):
        dots = [(x, _up(value, ys)) for x, value in zip(xs, patient, strict=True) if value is not None]
        marks.append(f'<polyline points="{" ".join(f"{x:.1f},{y:.1f}" for x, y in dots)}" fill="none" stroke="#aaa"/>')
        marks += [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="4" fill="{LINE_COLOURS[0]}"/>' for x, y in dots]
    return _frame(marks, ys, y_label)


def _on_grid(image: sitk.Image, comparison: Comparison) -> sitk.Image:
    return image if same_grid(image, comparison.synthetic) else resample(image, comparison.synthetic, sitk.Transform())


def _coloured(errors: np.ndarray) -> np.ndarray:
    stops = (-DIFFERENCE_RANGE, 0, DIFFERENCE_RANGE)
    return np.dstack([np.interp(errors, stops, band) for band in np.transpose(DIFFERENCE_COLOURS)]).astype(np.uint8)


def _row(panels: list[tuple[str, np.ndarray]], spacing: tuple[float, ...]) -> Image.Image:
    mm = np.multiply(panels[0][1].shape[:2], spacing[1:])
    height, width = np.ceil(mm * PANEL_PIXELS / mm.max()).astype(int).tolist()
    pictures = [(caption, Image.fromarray(pixels).resize((width, height))) for caption, pixels in panels]
    box = (0, -CAPTION_PIXELS, width, height)  # a black strip above
    return side_by_side([(caption, np.asarray(picture.convert("RGB").crop(box))) for caption, picture in pictures])


def _ticks(values: Sequence[float]) -> np.ndarray:
    """About five round numbers that enclose the values."""
    low, high = min(values, default=0), max(values, default=0)
    rough = (high - low or 1) / 6
    step = next(step for step in 10.0 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10]) if step >= rough)
    return np.arange(np.floor(low / step), np.floor(high / step) + 2) * step + 0.0


def _across(x: float, ticks: np.ndarray) -> float:
    return float(np.interp(x, ticks[[0, -1]], (LEFT, RIGHT)))


def _up(y: float, ticks: np.ndarray) -> float:
    return float(np.interp(y, ticks[[0, -1]], (BOTTOM, TOP)))


def _text(x: float, y: float, text: str, anchor: str = "middle", colour: str = "#333") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="{colour}">{escape(text)}</text>'


def _frame(marks: list[str], ys: np.ndarray, y_label: str) -> str:
    rules = [
        f'<path d="M{LEFT} {_up(y, ys):.1f}H{RIGHT}" stroke="#ddd"/>{_text(LEFT - 6, _up(y, ys) + 4, f"{y:g}", "end")}'
        for y in ys
    ]
    label = f'<g transform="rotate(-90)">{_text(-(TOP + BOTTOM) / 2, 14, y_label)}</g>'
    opening = f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{escape(y_label)}">'
    return "".join([opening, *rules, label, *marks, "</svg>"])
