"""A run as one self-contained HTML page. It names patients, like the rest of the run's folder."""

import base64
import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path

import numpy as np

from mrsynth.core.caution import CAUTION
from mrsynth.core.errors import MRSynthError
from mrsynth.models.catalogue import RUN_MODEL, is_finished
from mrsynth.models.description import read_info
from mrsynth.models.patients import SPLITS
from mrsynth.outputs.atomic import write_text
from mrsynth.training.recipe import dotted
from mrsynth.training.run.checkpoint import History
from mrsynth.training.run.journal import PAGE, SAMPLES
from mrsynth.training.run.setup import RunSetup

REFRESH_SECONDS = 30
MOST_SAMPLES = 8
WIDTH, HEIGHT, LEFT, TOP, BOTTOM = 320, 190, 56, 10, 24  # of a chart and its margins, in pixels
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; max-width: 70em; margin: 2em auto; padding: 0 1em }
h2 { margin-top: 1.8em; border-bottom: 1px solid #d5dae1 }
.caution { background: #fff4d6; padding: .5em 1em }
figure { display: inline-block; margin: 0 1em 1em 0; vertical-align: top; max-width: 100% }
figcaption { font-weight: 600 } img { max-width: 100%; width: 33em }
svg text { font-size: 11px; fill: #55606e } svg line { stroke: #d5dae1 }
svg polyline { fill: none; stroke: #1f6fb2; stroke-width: 1.5 } svg circle { fill: #1f6fb2 }
table { border-collapse: collapse } th, td { text-align: left; vertical-align: top; padding: .15em 1.2em .15em 0 }
td { overflow-wrap: anywhere } pre { white-space: pre-wrap; background: #f1f3f6; padding: .7em }
"""

log = logging.getLogger(__name__)

Rows = Sequence[Mapping[str, float]]


def write_page(
    setup: RunSetup, history: History, state: str, *, running: bool, beside_parent: Sequence[Sequence[str]] = ()
) -> None:
    """Write the page of the run `setup`.

    Args:
        setup: The run.
        history: Its curves.
        state: A sentence on how far it is.
        running: Whether a browser should keep reloading the page.
        beside_parent: The table that compares a fine-tuned model with its parent, header first.
    """
    record, model = setup.record, setup.run / RUN_MODEL
    settings = dotted(record.settings)
    members = {split: sorted(name for name, own in setup.splits.items() if own == split) for split in SPLITS}
    units = "<p>MAE and PSNR are taken inside the head, with the target's window as 0 to 255.</p>"
    sections = {
        "Before and after fine-tuning": beside_parent and _table(beside_parent[1:], beside_parent[0]),
        "Validation": units + _charts(history.scores) if history.scores else "",
        "Training losses": _charts(history.losses),
        "Samples over time": _samples(setup.run / SAMPLES),
        "Model card": _table(read_info(model).description.card.sections()) if model.is_file() else "",
        "Patients": "<p>This page names patients. The model file does not.</p>"
        + _table((f"{split} ({len(names)})", ", ".join(names)) for split, names in members.items()),
        "Settings": f"<pre>{escape(record.command)}</pre>" * bool(record.command)
        + _table((name, json.dumps(value)) for name, value in settings.items() if value is not None),
        "Software": record.software and _table(record.software.items()),
    }
    body = "".join(f"<h2>{title}</h2>{content}" for title, content in sections.items() if content)
    _write(setup.run, setup, f"<p>{escape(state)}</p>{body}", running)


def write_folds_page(setups: Sequence[RunSetup]) -> None:
    """Write the page of a cross-validation, which leads to those of its folds, `setups`."""
    parts, finished = [], [is_finished(setup.run) for setup in setups]
    for setup, done in zip(setups, finished, strict=True):
        left_out = ", ".join(sorted(name for name, split in setup.splits.items() if split == "test"))
        accuracy = read_info(setup.run / RUN_MODEL).description.card.accuracy if done else "Not finished."
        parts.append(f'<h2><a href="{setup.run.name}/{PAGE}">{setup.run.name}</a></h2>')
        parts.append(_table([("Left out", left_out), ("Accuracy", accuracy)]))
    introduction = "<p>Each fold has a page of its own. These pages name patients.</p>"
    command = f"<pre>{escape(setups[0].record.command)}</pre>"
    _write(setups[0].home, setups[0], introduction + command + "".join(parts), not all(finished))


def _write(folder: Path, setup: RunSetup, body: str, running: bool) -> None:
    title = escape(f"{folder.resolve().name}: {setup.description.direction}")
    refresh = f'<meta http-equiv="refresh" content="{REFRESH_SECONDS}">' * running
    page = (
        f'<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">{refresh}<title>{title}</title>'
        f'<style>{STYLE}</style><h1>{title}</h1><p class="caution">{CAUTION}</p>{body}</html>\n'
    )
    try:
        write_text(folder / PAGE, page.encode(errors="replace").decode())  # a file's name need not be valid Unicode
    except MRSynthError as error:  # on Windows a reader blocks the write, which must not end the run
        log.warning("%s", error)


def _table(rows: Iterable[Sequence[str]], header: Sequence[str] = ()) -> str:
    lines = ["".join(f"<th>{escape(cell)}</th>" for cell in header)] * bool(header)
    lines += [
        f"<th>{escape(first)}</th>" + "".join(f"<td>{escape(cell)}</td>" for cell in rest) for first, *rest in rows
    ]
    return "<table>" + "".join(f"<tr>{line}</tr>" for line in lines) + "</table>"


def _samples(folder: Path) -> str:
    """From the latest back to the first."""
    paths = sorted(path for path in folder.glob("*.png") if path.stem.isdecimal())
    shown = np.unique(np.linspace(0, len(paths) - 1, min(len(paths), MOST_SAMPLES)).round().astype(int))
    return "".join(
        f'<figure><figcaption>Iteration {int(path.stem)}</figcaption><img alt="Source, synthetic and acquired slice" '
        f'src="data:image/png;base64,{base64.b64encode(path.read_bytes()).decode()}"></figure>'
        for path in (paths[index] for index in shown[::-1])
    )


def _charts(rows: Rows) -> str:
    names = [name for name in dict.fromkeys(name for row in rows for name in row) if name != "iteration"]
    return "".join(
        _chart(name, np.array([(row["iteration"], row[name]) for row in rows if name in row])) for name in names
    )


def _chart(name: str, points: np.ndarray) -> str:
    """`points` holds an iteration and a value in each row."""
    points = points[np.isfinite(points[:, 1])]
    if not len(points):
        return ""
    points = points[:: 1 + len(points) // 1000]  # more than the chart has pixels for would only swell the page
    (_, low), (last, high) = points.min(axis=0), points.max(axis=0)
    right, bottom = WIDTH - 6, HEIGHT - BOTTOM
    xs = np.interp(points[:, 0], (0, last), (LEFT, right))
    ys = np.interp(points[:, 1], (low, high), (bottom, TOP))
    grid = "".join(
        f'<line x1="{LEFT}" x2="{right}" y1="{y}" y2="{y}"/>'
        f'<text x="{LEFT - 6}" y="{y + 4}" text-anchor="end">{value:.4g}</text>'
        for y, value in zip(np.linspace(bottom, TOP, 3), np.linspace(low, high, 3), strict=True)
    )
    curve = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
    return (
        f"<figure><figcaption>{escape(name)}: {points[-1, 1]:.4g}</figcaption>"
        f'<svg width="{WIDTH}" height="{HEIGHT}">{grid}'
        f'<polyline points="{curve}"/><circle cx="{xs[-1]:.1f}" cy="{ys[-1]:.1f}" r="3"/>'
        f'<text x="{LEFT}" y="{HEIGHT - 6}">0</text>'
        f'<text x="{right}" y="{HEIGHT - 6}" text-anchor="end">iteration {last:.0f}</text></svg></figure>'
    )
