"""The plots of the reports, as inline SVG."""

from collections.abc import Mapping, Sequence
from html import escape

import numpy as np

LINE_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")  # Okabe and Ito's
WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 400, 270, 52, 380, 26, 226
MOST_POINTS = 1000  # of one line; more would only swell the page


def line_plot(
    series: Mapping[str, Sequence[tuple[float, float]]], x_label: str, y_label: str, from_zero: bool = True
) -> str:
    """A line through the finite (x, y) points of each of the `series`. Several series get a legend."""
    lines = {name: [point for point in points if np.isfinite(point).all()] for name, points in series.items()}
    xs = _ticks([x for points in lines.values() for x, _ in points])
    heights = [y for points in lines.values() for _, y in points]
    ys = _ticks([0, *heights] if from_zero else heights)
    marks = []
    for number, (name, points) in enumerate(lines.items()):
        colour = LINE_COLOURS[number % len(LINE_COLOURS)]
        dots = [(_across(x, xs), _up(y, ys)) for x, y in points[:: -1 - len(points) // MOST_POINTS]]
        marks += [_line(dots, colour, 2), *_dots(dots[:1], colour)]  # the last point, which may be the only one
        if len(lines) > 1:
            marks.append(_text(LEFT + 70 * number, 16, name, "start", colour))
    marks += [_text(_across(x, xs), BOTTOM + 16, f"{x:g}") for x in xs]
    return _frame([*marks, _text((LEFT + RIGHT) / 2, HEIGHT - 6, x_label)], ys, y_label)


def paired_plot(columns: Mapping[str, Sequence[float | None]], y_label: str) -> str:
    """A column of dots for each model, and a line through each patient's. None stands for a missing figure."""
    ys = _ticks([value for values in columns.values() for value in values if value is not None])
    xs = LEFT + (np.arange(len(columns)) + 0.5) * (RIGHT - LEFT) / len(columns)
    marks = [_text(x, BOTTOM + 16 + 14 * (n % 2), name) for n, (x, name) in enumerate(zip(xs, columns, strict=True))]
    for patient in zip(*columns.values(), strict=True):
        dots = [(x, _up(value, ys)) for x, value in zip(xs, patient, strict=True) if value is not None]
        marks += [_line(dots, "#bbb", 1), *_dots(dots, LINE_COLOURS[0])]
    return _frame(marks, ys, y_label)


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


def _line(points: Sequence[tuple[float, float]], colour: str, width: int) -> str:
    path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def _dots(points: Sequence[tuple[float, float]], colour: str) -> list[str]:
    return [f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3" fill="{colour}"/>' for x, y in points]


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
