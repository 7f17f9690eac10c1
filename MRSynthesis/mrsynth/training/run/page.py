"""A run as one self-contained HTML page. People pass such pages on, so it holds no patient's name and no path."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from mrsynth.models.catalogue import RUN_MODEL, RUN_RECORD, is_finished
from mrsynth.models.description import read_info
from mrsynth.models.patients import SPLITS
from mrsynth.outputs.atomic import write_text
from mrsynth.reporting import html
from mrsynth.reporting.plots import line_plot
from mrsynth.reporting.tables import Table
from mrsynth.training.recipe import dotted
from mrsynth.training.run.checkpoint import History
from mrsynth.training.run.journal import PAGE, SAMPLES, unless_in_use
from mrsynth.training.run.setup import Run

REFRESH_SECONDS = 30
MOST_SAMPLES = 8


def write_page(
    run: Run,
    history: History,
    state: str,
    *,
    running: bool,
    warnings: Sequence[str] = (),
    beside_parent: Table | None = None,
) -> None:
    """Write the page of the `run`.

    Args:
        run: The run.
        history: Its curves.
        state: A sentence on how far it is.
        running: Whether a browser should keep reloading the page.
        warnings: About its model.
        beside_parent: The table that compares a fine-tuned model with its parent.
    """
    model, counts = run.folder / RUN_MODEL, Counter[str](run.splits.values())
    settings = [(name, json.dumps(value)) for name, value in dotted(run.record.settings).items() if value is not None]
    sections = {
        "Before and after fine-tuning": html.table(beside_parent) if beside_parent else "",
        "Validation": _plots(history.scores),
        "Training losses": _plots(history.losses),
        "Samples over time": _samples(run.folder / SAMPLES),
        "Model card": _facts(read_info(model).description.card.sections()) if model.is_file() else "",
        "Patients": _facts([(split, str(counts[split])) for split in SPLITS])
        + html.paragraph(f"{RUN_RECORD} names them, and holds the command."),
        "Settings": _facts(settings),
        "Software": _facts(list(run.record.software.items())),
    }
    parts = [html.heading(title) + content for title, content in sections.items() if content]
    _write(run.folder, run, warnings, [html.paragraph(state), *parts], running)


def write_folds_page(runs: Sequence[Run]) -> None:
    """Write the page of a cross-validation, which leads to those of its folds, `runs`."""
    parts, finished = [], [is_finished(run.folder) for run in runs]
    for run, done in zip(runs, finished, strict=True):
        accuracy = read_info(run.folder / RUN_MODEL).description.card.accuracy if done else "Not finished."
        parts += [html.link(run.folder.name, f"{run.folder.name}/{PAGE}"), html.paragraph(accuracy)]
    _write(runs[0].config.output, runs[0], (), parts, not all(finished))


def _write(folder: Path, run: Run, warnings: Sequence[str], parts: list[str], running: bool) -> None:
    fold = "" if folder == run.config.output else f", {folder.name}"
    title = f"Training {run.config.description.direction}{fold}"
    with unless_in_use():
        write_text(folder / PAGE, html.page(title, warnings, *parts, refresh_seconds=REFRESH_SECONDS if running else 0))


def _facts(rows: Sequence[tuple[str, str]]) -> str:
    return html.table(([], [list(row) for row in rows])) if rows else ""


def _samples(folder: Path) -> str:
    """From the latest back to the first."""
    paths = sorted(path for path in folder.glob("*.png") if path.stem.isdecimal())
    shown = np.unique(np.linspace(0, len(paths) - 1, min(len(paths), MOST_SAMPLES)).round().astype(int))
    return "".join(
        html.figure(f"Iteration {int(path.stem)}", html.picture(path.read_bytes(), "Source, synthetic and acquired"))
        for path in (paths[index] for index in shown[::-1])
    )


def _plots(rows: Sequence[Mapping[str, float]]) -> str:
    plots = []
    for name in dict.fromkeys(name for row in rows for name in row if name != "iteration"):
        points = [(row["iteration"], row[name]) for row in rows if name in row]
        plot = line_plot({name: points}, "Iteration", name, from_zero=False)
        plots.append(html.figure(f"{name}: {points[-1][1]:.4g}", plot))
    return "".join(plots)
