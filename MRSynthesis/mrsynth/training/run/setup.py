"""From a configuration to the runs that carry it out: their data prepared and split, and their records written."""

import json
import logging
from dataclasses import asdict, dataclass
from pathlib import Path

from mrsynth.core.errors import Hint, MRSynthError
from mrsynth.core.progress import Progress
from mrsynth.datasets.pairing import Pairing
from mrsynth.datasets.scans import TEST, TRAIN, VALIDATION, GivenSplit, Split
from mrsynth.datasets.splits import assign_folds, assign_splits
from mrsynth.models.catalogue import FOLDS_RECORD
from mrsynth.models.patients import seen_by, split_of
from mrsynth.outputs import refuse_inputs
from mrsynth.outputs.atomic import write_text
from mrsynth.training.config import TrainingConfig
from mrsynth.training.data.batches import Pool
from mrsynth.training.data.cache import LABELS, MANIFEST, Prepared, Stack
from mrsynth.training.objectives.base import Objective
from mrsynth.training.objectives.methods import build_weightless
from mrsynth.training.prepare import table_is_input
from mrsynth.training.processes import Processes
from mrsynth.training.record import FORMAT_VERSION, Record, first_record, read_record, software_versions
from mrsynth.training.run import journal
from mrsynth.training.run.resuming import OtherRun, resumed_config
from mrsynth.training.run.slices import slices_for_new_run, slices_for_resumed_run

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """One model's training, fully decided: a whole run, or one fold of it."""

    folder: Path
    config: TrainingConfig
    prepared: Prepared
    splits: dict[str, Split]  # by subject
    record: Record

    def stacks(self, split: str) -> list[Stack]:
        """Those of the patients in this `split`."""
        return [stack for stack in self.prepared.stacks if self.splits[stack.subject] == split]

    def pool(self, channels: tuple[str, ...], split: str = TRAIN) -> Pool:
        """The slices of this `split` that have all the `channels`."""
        neighbours = self.config.description.preprocessing.neighbours
        return Pool(self.prepared.folder, self.stacks(split), channels, neighbours)

    def training_pools(self, objective: Objective) -> dict[str, Pool]:
        """What `objective` draws its batches from. Label maps are optional, so their pool is left out if empty."""
        pools = {name: self.pool(channels) for name, channels in objective.pools.items()}
        return {name: pool for name, pool in pools.items() if len(pool) or name != LABELS}


def set_up(
    config: TrainingConfig, pairing: Pairing | None, processes: Processes, progress: Progress, overwrite: bool
) -> list[Run]:
    """Start or resume a run for each fold, or a single one, in a folder that the caller has claimed.

    `pairing` is the datasets' table, if it is at hand. With `overwrite`, a run that was started otherwise is replaced.
    """

    def preparing(share: float, step: str) -> None:
        if journal.stop_is_asked(config.output):
            raise journal.stopped(config.output)
        progress(0, step)

    try:
        if old := first_record(config.output):
            resumed = resumed_config(config, old, processes.count)
            prepared = slices_for_resumed_run(resumed, old, preparing)
            return _write_records(_runs(resumed, prepared, processes, resuming=True))
    except OtherRun:
        if not overwrite:
            raise
    results = journal.results_in(config.output)
    refuse_inputs([(path, "run") for path in results], [*config.datasets, config.parent and config.parent.path])
    config, prepared, pairing = slices_for_new_run(config, pairing, preparing, overwrite)
    runs = _runs(config, prepared, processes, resuming=False)
    if pairing and not table_is_input(config, config.output):
        from mrsynth.datasets.manifest import write_manifest

        write_manifest(config.output / MANIFEST, pairing.amended({} if config.folds else runs[0].splits, {}))
    for path in results:
        path.unlink()
    return _write_records(runs)


def _runs(config: TrainingConfig, prepared: Prepared, processes: Processes, resuming: bool) -> list[Run]:
    folders = journal.run_folders(config.output, config.folds)
    records = [read_record(folder) if resuming else None for folder in folders]
    drawn = [] if all(records) else _draw_splits(config, prepared)
    runs = []
    for index, (folder, record) in enumerate(zip(folders, records, strict=True)):
        record = record or _new_record(config, prepared, drawn[index], processes)
        if not prepared.splits.keys() <= record.subjects.keys():
            raise OtherRun(config.output, "another dataset")
        runs.append(Run(folder, config, prepared, {name: record.subjects[name] for name in prepared.splits}, record))
        _require_data(runs[-1])
    return runs


def _write_records(runs: list[Run]) -> list[Run]:
    for run in runs:
        if not read_record(run.folder):
            run.record.write(run.folder)
    if folds := runs[0].config.folds:
        write_text(runs[0].config.output / FOLDS_RECORD, json.dumps({"format": FORMAT_VERSION, "folds": folds}))
    return runs


def _new_record(config: TrainingConfig, prepared: Prepared, splits: dict[str, Split], processes: Processes) -> Record:
    parent = None
    if model := config.parent:
        parent = {"given": config.start_from, "target": model.target, "description": asdict(model.description)}
    base, changed = config.chosen_settings()
    return Record(
        config.settings(processes.count),
        prepared.data,
        splits,
        {digest: splits[subject] for subject, digests in prepared.contents.items() for digest in digests},
        description=asdict(config.description),
        parent=parent,
        base=base,
        changed=changed,
        command=config.command(),
        software=software_versions() | {"device": processes.device_name},
    )


def _draw_splits(config: TrainingConfig, prepared: Prepared) -> list[dict[str, Split]]:
    recipe, seen = config.recipe, seen_by(config.parent) if config.parent else ()
    paired = {stack.subject for stack in prepared.stacks if stack.has(*config.slicing.paired_contrasts)}
    # A patient that the first model has learnt cannot judge the fine-tuned one, wherever the dataset puts them.
    learnt = {subject for subject, digests in prepared.contents.items() if split_of(seen, digests) == TRAIN}
    for subject in sorted(learnt):
        if (split := prepared.splits[subject]) in (VALIDATION, TEST):
            log.warning("%s trained the first model, so is not used as a %s patient.", subject, split)
    given: dict[str, GivenSplit] = {
        subject: TRAIN if subject in learnt else split for subject, split in prepared.splits.items()
    }
    if config.folds:
        return assign_folds(given, paired - learnt, recipe.validation_share, config.folds, prepared.contents)
    return [assign_splits(given, paired, recipe.validation_share, recipe.test_share, prepared.contents)]


def _require_data(run: Run) -> None:
    slicing = run.config.slicing
    for name, pool in run.training_pools(build_weightless(run.config.recipe, run.config.description)).items():
        if not len(pool) and slicing.first_model:
            raise MRSynthError("This recipe needs a label map in the train split, in a file named labels.nii.gz.")
        if not len(pool):
            needed = " and a ".join(slicing.paired_contrasts if name == "paired" else pool.channels)
            could_be_unpaired = name == "paired" and not slicing.simulated and len(slicing.paired_contrasts) == 2
            hint = Hint("recipe", "train without pairs", "mrgan-unpaired") if could_be_unpaired else None
            raise MRSynthError(f"This recipe needs a patient in the train split with a {needed}.", hint=hint)
