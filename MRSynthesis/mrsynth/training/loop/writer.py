"""Keeps a run's folder current while the loop trains."""

import itertools
import logging
import math
import time
from datetime import timedelta
from typing import Any, Self

import torch
from torch import Tensor, nn

from mrsynth.core.errors import MRSynthError
from mrsynth.core.notices import Notice
from mrsynth.core.progress import Progress
from mrsynth.datasets.scans import TRAIN, VALIDATION
from mrsynth.models.catalogue import RUN_MODEL
from mrsynth.models.description import read_info
from mrsynth.models.storage import load_generator
from mrsynth.outputs.atomic import InUse
from mrsynth.reporting.tables import Table, plain_text
from mrsynth.training.loop.measuring import Measurement
from mrsynth.training.loop.validation import draw_samples, examples_of, score_row
from mrsynth.training.objectives.base import Objective
from mrsynth.training.run import card, journal
from mrsynth.training.run.checkpoint import History, is_finite, load_weights, save_checkpoint
from mrsynth.training.run.page import REFRESH_SECONDS, write_page
from mrsynth.training.run.setup import Run
from mrsynth.training.run.tensorboard import TensorBoard

CHECKPOINT_SECONDS = 300

log = logging.getLogger(__name__)


class RunWriter:
    """Validates, and writes the run's files. It waits for the device only when it has something to write.

    Args:
        run: The run.
        objective: What is trained.
        history: How far the run has come. It is kept up to date.
        iterations: The run's length.
        tensorboard: Whether to write for TensorBoard too.
        progress: Hears of each iteration.
    """

    def __init__(
        self,
        run: Run,
        objective: Objective,
        history: History,
        iterations: int,
        tensorboard: bool,
        progress: Progress,
    ) -> None:
        self.run, self.objective, self.history = run, objective, history
        self.iterations, self.progress = iterations, progress
        self.row_every = min(max(iterations // 200, 1), 100)
        self.score_every = min(max(iterations // 20, 10), 2000)
        self.validation = examples_of(run, objective, VALIDATION, run.config.recipe.validation_slices)
        self.pictured = self.validation or examples_of(run, objective, TRAIN, 3)
        self.board = TensorBoard(run.folder, history) if tensorboard else None
        self.pending: list[Tensor] = []
        self.resumed_at, self.started = history.iteration, time.monotonic()
        self.saved = self.next_look = self.next_page = self.started
        # A GPU's step is too short to spend on looking for a file, least of all on a network drive.
        self.look_seconds = 0.0 if next(objective.parameters()).is_cpu else 1.0

    def __enter__(self) -> Self:
        history, model = self.history, self.run.folder / RUN_MODEL
        if history.iteration:
            log.info("Resuming at iteration %d of %d.", history.iteration, self.iterations)
            if history.scores and history.best_mae is None and model.is_file():
                kept = load_generator(read_info(model)).to(next(self.objective.parameters()).device)
                history.best_mae = score_row(self.validation, self._synthesize(kept))["mae"]
        elif not self.validation:
            log.info("No paired patient is held out for validation, so the last weights are kept.")
        elif self.run.config.parent:
            log.info("Before fine-tuning%s.", self._validate())  # these are the weights to beat
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self.board:
            self.board.close()
        if error:  # its text may name a patient's file
            ended = "Stopped on request" if isinstance(error, journal.Stopped) else "Ended by an error or by Ctrl-C"
            state = f"{ended} at iteration {self.history.iteration} of {self.iterations}."
            write_page(self.run, self.history, state, running=False)

    def note(self, names: list[str], losses: Tensor) -> None:
        """Take one step's `losses`, which have these `names`."""
        history = self.history
        history.iteration += 1
        self.pending.append(losses)
        last, stopping = history.iteration == self.iterations, self._stop_is_asked()
        row_due, score_due = (last or history.iteration % every == 0 for every in (self.row_every, self.score_every))
        save_due = score_due or stopping or time.monotonic() - self.saved > CHECKPOINT_SECONDS
        if row_due or save_due:
            self._collect(whole_state=save_due)
        if row_due:
            self._add_loss_row(names)
        if score_due:
            remark = self._validate()
            log.info("%s%s.", self._position(), remark)
        if save_due:
            save_checkpoint(self.run.folder, self.objective, history)
            self.saved = time.monotonic()
        if stopping:
            raise journal.stopped(self.run.folder, self.run.config.output)
        if score_due or (row_due and time.monotonic() >= self.next_page):
            write_page(self.run, history, f"{self._position()}.", running=True)
            self.next_page = time.monotonic() + REFRESH_SECONDS
        self.progress(0.99 * history.iteration / self.iterations, self._position())

    def finish(self, device: str) -> None:
        """Measure the model that the run kept, on this kind of `device`, and write that into its card."""
        run, path, best = self.run, self.run.folder / RUN_MODEL, self.history.best_iteration
        self.progress(0.99, "Measuring the model")
        if not path.exists():
            raise MRSynthError(f"{path} has been moved or deleted. Put it back, or train into a new folder.")
        model = read_info(path)
        load_weights(self.objective, run.config.description, model)
        measurement = Measurement(run, self.objective, model, device)
        accuracy, lesions = measurement.accuracy(), measurement.lesions()
        warnings = measurement.warnings if best else [self._no_better()]
        table = self._beside_parent(measurement.beside_parent)
        self._save_models(best, accuracy, lesions, warnings)
        state = f"Finished after {self.iterations} iterations. The model has the weights of iteration {best}."
        write_page(run, self.history, state, running=False, warnings=warnings, beside_parent=table)
        for warning in warnings:
            log.warning("%s", warning)

    def _no_better(self) -> Notice:
        before, *after = (row["mae"] for row in self.history.scores)
        return Notice(
            "fine-tuning-worse",
            f"Fine-tuning made validation worse or no better: the MAE was {before:.2f} before, and at best "
            f"{min(after):.2f} after. So the model keeps the weights that it started from.",
        )

    def _beside_parent(self, rows: list[tuple[str, float, float]]) -> Table | None:
        """Save and show how fine-tuning has changed the model."""
        if not rows:
            return None
        header = ["measure", "before", "after"]
        journal.write_rows(self.run.folder / journal.FINE_TUNING, [dict(zip(header, row, strict=True)) for row in rows])
        table: Table = (header, [[name, f"{old:.1f}", f"{new:.1f}"] for name, old, new in rows])
        log.info("Before and after fine-tuning:\n%s", plain_text(*table))
        return table

    def _add_loss_row(self, names: list[str]) -> None:
        history = self.history
        # Steps from before an update may have had other losses.
        steps = [step for step in history.recent if len(step) == len(names)]
        means = [round(math.fsum(column) / len(column), 6) for column in zip(*steps, strict=True)]
        history.losses.append({"iteration": history.iteration, **dict(zip(names, means, strict=True))})
        history.recent = []
        journal.write_rows(self.run.folder / journal.LOSSES, history.losses)
        if self.board:
            self.board.add_row("loss", history.losses[-1])

    def _stop_is_asked(self) -> bool:
        if time.monotonic() < self.next_look:
            return False
        self.next_look = time.monotonic() + self.look_seconds
        return journal.stop_is_asked(self.run.folder, self.run.config.output)

    def _collect(self, whole_state: bool) -> None:
        losses, self.pending = torch.stack(self.pending).cpu(), []
        if not losses.isfinite().all() or (whole_state and not is_finite(self.objective)):
            raise self._diverged()
        self.history.recent += losses.tolist()

    def _diverged(self) -> MRSynthError:
        kept = "There is no model yet."
        if (self.run.folder / RUN_MODEL).exists():
            kept = f"The model of iteration {self.history.best_iteration} and the last good checkpoint are kept."
        return MRSynthError(
            f"Training gave NaN by iteration {self.history.iteration}. {kept}\n"
            "Train into a new folder, with a lower options.learning_rate."
        )

    def _synthesize(self, generator: nn.Module) -> list[Tensor]:
        return [one.synthesize(generator, self.objective) for one in self.pictured]

    def _validate(self) -> str:
        """Score the weights, and keep them if they are the best so far. Returns a remark for the log."""
        history, images = self.history, self._synthesize(self.objective.generator)
        if not all(made.isfinite().all() for made in images):
            raise self._diverged()
        picture = self.run.folder / journal.SAMPLES / f"{history.iteration:06}.png"
        if images and draw_samples(self.pictured, images, picture) and self.board:
            self.board.add_sample(picture, history.iteration)
        best, remark = True, ""
        if self.validation:
            score = score_row(self.validation, images)
            best = history.best_mae is None or score["mae"] < history.best_mae
            history.scores.append({"iteration": history.iteration, **score})
            journal.write_rows(self.run.folder / journal.SCORES, history.scores)
            if self.board:
                self.board.add_row("validation", history.scores[-1])
            each = ", ".join(f"{name} {value:.2f}" for name, value in score.items() if name.startswith("mae_"))
            remark = f": validation MAE {score['mae']:.2f}" + (f" ({each})" if each else "")
            if best:
                history.best_mae, remark = score["mae"], f"{remark}, the best so far"
        if best:
            history.best_iteration = history.iteration
            self._save_models(history.iteration)
        return remark

    def _save_models(self, iteration: int, *findings: Any) -> None:
        """These weights will not come again, so the run waits while another program has a model file open."""
        for attempt in itertools.count():
            try:
                card.save_models(self.run, self.objective, iteration, *findings)
                return
            except InUse as error:
                if not attempt:
                    log.warning("%s The run waits for it.", error)
            if self._stop_is_asked():
                raise journal.stopped(self.run.folder, self.run.config.output)
            time.sleep(1)

    def _position(self) -> str:
        done = self.history.iteration
        left = (time.monotonic() - self.started) / (done - self.resumed_at) * (self.iterations - done)
        return f"Iteration {done} of {self.iterations}, {timedelta(seconds=round(left))} left"
