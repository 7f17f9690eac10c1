"""`prepare`: from datasets to a slice cache."""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mrsynth.core.errors import MRSynthError
from mrsynth.core.notices import allowed_codes
from mrsynth.core.progress import Progress, silent
from mrsynth.datasets.pairing import MAX_DAYS, Pairing
from mrsynth.outputs import Occupied, check_folder, claimed_folder
from mrsynth.training.config import Paths, TrainingConfig, configure
from mrsynth.training.data import cache
from mrsynth.training.data.cache import CACHE, MANIFEST, Prepared
from mrsynth.training.recipe import DEFAULT_RECIPE

log = logging.getLogger(__name__)


def prepare(
    datasets: Paths,
    output: str | Path,
    *,
    source: str | None = None,
    target: str | None = None,
    recipe: str | Path = DEFAULT_RECIPE,
    changes: Mapping[str, Any] | None = None,
    start_from: str | Path | None = None,
    patterns: Mapping[str, str] | None = None,
    layout: str | None = None,
    max_days: int = MAX_DAYS,
    allow: str | Iterable[str] = (),
    force: bool = False,
    dry_run: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Pairing:
    """Pair, register and slice datasets into a cache, and return the pairing table, which is saved there too.

    The slices suit the run that `train` would make of the same arguments, which are explained there.

    Args:
        datasets: Folders or CSV manifests, or a cache to add other slices to.
        output: The cache's folder. Cases that it already holds are not prepared again.
        dry_run: Stop after the table.
        overwrite: Write into a folder that is no cache, or replace a table that was edited.
    """
    config = configure(
        datasets,
        output,
        source=source,
        target=target,
        recipe=recipe,
        changes=changes,
        start_from=start_from,
        patterns=patterns,
        layout=layout,
        max_days=max_days,
        allow=allowed_codes(allow, force),
    )
    check_folder(config.output, CACHE, inputs=config.datasets, overwrite=overwrite)
    pairing = survey(config, may_be_empty=dry_run)
    if dry_run:
        with claimed_folder(config.output, CACHE, inputs=config.datasets, overwrite=overwrite):
            _save_cache_table(config, pairing, config.output, overwrite)
        return pairing
    return fill_cache(config, pairing, config.output, progress, overwrite)[1]


def survey(config: TrainingConfig, may_be_empty: bool = False) -> Pairing:
    """The pairing table of the datasets. One without a case is refused, unless it `may_be_empty`."""
    from mrsynth.datasets import find

    paths, slicing = [config.given_cache / MANIFEST] if config.given_cache else config.datasets, config.slicing
    pairing = find.survey(
        paths,
        *slicing.pairing,
        config.patterns,
        config.max_days,
        extras=slicing.extras,
        layout=config.layout,
        draft=config.output / find.DRAFT,
    )
    if not may_be_empty:
        find.require_cases(pairing)
    return pairing


def fill_cache(
    config: TrainingConfig, pairing: Pairing, folder: Path, progress: Progress, overwrite: bool
) -> tuple[Prepared, Pairing]:
    """Prepare the cases of `pairing` in the cache `folder`. Returns them, and the table with what became of each."""
    from mrsynth.training.data.preparation import prepare_cases

    log.info("%s", pairing.table())
    progress(0, "Checking the scans")
    with claimed_folder(folder, CACHE, inputs=config.datasets, overwrite=overwrite):
        _save_cache_table(config, pairing, folder, overwrite)
        prepared, outcomes = prepare_cases(pairing.cases, folder, config.slicing, progress)
        pairing = pairing.amended({}, outcomes)
        _save_cache_table(config, pairing, folder, overwrite)
        if not prepared.stacks:
            wanted = " and a ".join(config.slicing.paired_contrasts)
            raise MRSynthError(f"No case has a usable {wanted} that belong together. {folder / MANIFEST} says why.")
        cache.write_index(prepared, config.slicing)
    return prepared, pairing


def table_is_input(config: TrainingConfig, folder: Path) -> bool:
    """Whether the pairing table in `folder` was fed back as the dataset. It then stays as the user left it."""
    inputs = {path.resolve() for path in config.datasets}
    return bool(inputs & {folder.resolve(), (folder / MANIFEST).resolve()}) and (folder / MANIFEST).exists()


def _save_cache_table(config: TrainingConfig, pairing: Pairing, folder: Path, overwrite: bool) -> None:
    from mrsynth.datasets.manifest import write_manifest

    if table_is_input(config, folder):
        return
    if not overwrite and cache.table_was_edited(folder):
        raise Occupied(f"{folder / MANIFEST} has been edited. To use it, give the cache as the dataset.")
    cache.mark_cache(folder, *config.contrasts)  # first, so that the folder is known as a cache if this is cut short
    write_manifest(folder / MANIFEST, pairing)
    cache.mark_cache(folder, *config.contrasts)
