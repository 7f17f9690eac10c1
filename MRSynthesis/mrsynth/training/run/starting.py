"""From a plan to the runs that carry it out: their data prepared and split, and their records written."""

import json
import logging
from collections import Counter
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from mrsynth.core.errors import MRSynthError
from mrsynth.core.progress import Progress
from mrsynth.datasets.pairing import Pairing
from mrsynth.datasets.scans import TEST, TRAIN, VALIDATION
from mrsynth.datasets.splits import assign_folds, assign_splits
from mrsynth.models.catalogue import FOLDS_RECORD, fold_folder
from mrsynth.models.patients import seen_by, split_of
from mrsynth.outputs import refuse_inputs
from mrsynth.outputs.atomic import write_text
from mrsynth.training.data.cache import CALIBRATION, Prepared, read_index
from mrsynth.training.objectives.methods import build_weightless
from mrsynth.training.prepare import Plan, fill_cache, save_table
from mrsynth.training.recipe import chosen_settings
from mrsynth.training.request import Request, absolute
from mrsynth.training.run import journal
from mrsynth.training.run.folders import OWN_CACHE, RUN, results_in
from mrsynth.training.run.record import FORMAT_VERSION, Record, first_record, read_record, software_versions
from mrsynth.training.run.resuming import OtherRun, resumed_plan, settings_of
from mrsynth.training.run.setup import RunSetup

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Starter:
    """Starts or resumes the run that was asked for, in a folder that the caller has claimed."""

    request: Request
    processes: int
    device: str  # in words, for the record
    progress: Progress
    pairing: Pairing | None  # of the datasets, if they have been surveyed already

    def setups(self, plan: Plan, overwrite: bool) -> list[RunSetup]:
        """One for each fold, or a single one. With `overwrite`, a run that was started otherwise is replaced."""
        run = self.request.run
        try:
            if old := first_record(run):
                return self._setups(resumed_plan(plan, self.request, old, self.processes), old)
        except OtherRun:
            if not overwrite:
                raise
        results = [(path, replace(RUN, entries=())) for path in results_in(run)]
        refuse_inputs(results, [*plan.datasets, plan.parent and plan.parent.path])
        return self._setups(plan, None)

    def _setups(self, plan: Plan, old: Record | None) -> list[RunSetup]:
        run, folds = self.request.run, self.request.folds
        prepared, pairing = self._prepare(plan, old)
        folders = [fold_folder(run, number + 1) for number in range(folds)] if folds else [run]
        records = [read_record(folder) if old else None for folder in folders]
        drawn = [] if all(records) else _draw_splits(plan, prepared, folds)
        setups = []
        for index, (folder, record) in enumerate(zip(folders, records, strict=True)):
            splits = _recorded_splits(record, prepared, run) if record else drawn[index]
            record = record or self._record(plan, prepared, splits)
            setups.append(RunSetup(folder, run, plan.recipe, plan.description, prepared, splits, record, plan.parent))
            _require_data(setups[-1], plan)
        if not old:
            if pairing:
                save_table(plan, pairing.amended({} if folds else setups[0].splits, {}), run)
            for path in results_in(run):
                path.unlink()
        if folds:
            write_text(run / FOLDS_RECORD, json.dumps({"format": FORMAT_VERSION, "folds": folds}))
        for setup in (setup for setup, record in zip(setups, records, strict=True) if not record):
            setup.record.write(setup.run)
        return setups

    def _prepare(self, plan: Plan, old: Record | None) -> tuple[Prepared, Pairing | None]:
        """The data, and their pairing table unless a cache has all. A resumed run's must be what it started with."""
        run = self.request.run
        cache = plan.given_cache or run / OWN_CACHE
        stored = read_index(cache, plan.slicing)
        if plan.given_cache and stored and (old or not _needs_renewing(stored)):
            if old and old.data != stored.data:
                raise OtherRun(run, "another dataset")
            return stored, None
        from mrsynth.training.data.preparation import data_key

        pairing = self.pairing or plan.survey()
        self._report(0, "Checking the scans")
        if old and old.data != data_key(pairing.cases, plan.slicing):
            # Earlier formats may have named the same scans' patients otherwise.
            digests = {scan.digest for case in pairing.cases for scan in case.scans.values()}
            if old.format < 3 and stored and stored.data == old.data and _digests(stored) <= digests:
                return stored, None
            raise OtherRun(run, "another dataset")
        if old and stored and stored.data == old.data:
            return stored, None
        return fill_cache(plan, pairing, cache, self._report, overwrite=True)

    def _report(self, share: float, step: str) -> None:
        if journal.stop_is_asked(self.request.run):
            raise journal.stopped(self.request.run)
        self.progress(0, step)

    def _record(self, plan: Plan, prepared: Prepared, splits: dict[str, str]) -> Record:
        request, parent = self.request, None
        if plan.parent and request.start_from:
            given, description = absolute(request.start_from), asdict(plan.parent.description)
            parent = {"given": given, "target": plan.parent.target, "description": description}
        base, changed = chosen_settings(request.recipe, request.changes)
        return Record(
            settings_of(plan, request, self.processes),
            prepared.data,
            splits,
            {digest: splits[subject] for subject, digests in prepared.contents.items() for digest in digests},
            description=asdict(plan.description),
            parent=parent,
            base=base,
            changed=changed,
            command=request.command(),
            software=software_versions() | {"device": self.device},
        )


def _needs_renewing(prepared: Prepared) -> bool:
    """Whether the slices are scaled otherwise than synthesis would scale them, and their scans are at hand."""
    if prepared.calibration == CALIBRATION:
        return False
    scans = [stack.source_scan[0] for stack in prepared.stacks if stack.source_scan]
    if scans and all(Path(scan).exists() for scan in scans):
        return True
    log.warning(
        "%s is from an earlier release, and its scans cannot be read here. If any is skull-stripped, has an offset or "
        "is scaled by adaptive-8bit, prepare the cache again.",
        prepared.folder,
    )
    return False


def _digests(prepared: Prepared) -> set[str]:
    return {digest for digests in prepared.contents.values() for digest in digests}


def _draw_splits(plan: Plan, prepared: Prepared, folds: int | None) -> list[dict[str, str]]:
    recipe, seen = plan.recipe, seen_by(plan.parent) if plan.parent else ()
    paired = {stack.subject for stack in prepared.stacks if stack.has(*plan.slicing.paired_contrasts)}
    # A patient that the first model has learnt cannot judge the fine-tuned one, wherever the dataset puts them.
    learnt = {subject for subject, digests in prepared.contents.items() if split_of(seen, digests) == TRAIN}
    for subject in sorted(learnt):
        if (split := prepared.splits[subject]) in (VALIDATION, TEST):
            log.warning("%s trained the first model, so is not used as a %s patient.", subject, split)
    given = prepared.splits | dict.fromkeys(learnt, TRAIN)
    if folds:
        return assign_folds(given, paired - learnt, recipe.validation_share, folds, prepared.contents)
    return [assign_splits(given, paired, recipe.validation_share, recipe.test_share, prepared.contents)]


def _recorded_splits(record: Record, prepared: Prepared, run: Path) -> dict[str, str]:
    if not prepared.splits.keys() <= record.subjects.keys():
        raise OtherRun(run, "another dataset")
    return {subject: record.subjects[subject] for subject in prepared.splits}


def _require_data(setup: RunSetup, plan: Plan) -> None:
    slicing = plan.slicing
    for name, pool in setup.training_pools(build_weightless(setup.recipe, setup.description)).items():
        if not len(pool):
            needed = " and a ".join(slicing.paired_contrasts if name == "paired" else pool.channels)
            could_be_unpaired = name == "paired" and not slicing.simulated and len(slicing.paired_contrasts) == 2
            hint = " Without pairs, use --recipe mrgan-unpaired." * could_be_unpaired
            raise MRSynthError(f"This recipe needs a patient in the train split with a {needed}.{hint}")


def log_splits(setup: RunSetup) -> None:
    """Say how many patients each split of `setup` has."""
    counts = Counter(setup.splits.values())
    log.info("Patients: %d train, %d validate, %d are kept back.", counts[TRAIN], counts[VALIDATION], counts[TEST])
