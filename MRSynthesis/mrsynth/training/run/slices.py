"""Which slices a run trains on: those that a cache holds, or new ones."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from mrsynth.core.errors import MRSynthError
from mrsynth.core.progress import Progress
from mrsynth.core.scales import IntensityScale
from mrsynth.datasets.pairing import Pairing
from mrsynth.training.config import TrainingConfig
from mrsynth.training.data.cache import MANIFEST, Prepared, find_index, read_index
from mrsynth.training.prepare import fill_cache, survey
from mrsynth.training.recipe import load_recipe, recipe_names
from mrsynth.training.record import FORMAT_VERSION, Record
from mrsynth.training.run.journal import OWN_CACHE
from mrsynth.training.run.resuming import OtherRun

log = logging.getLogger(__name__)


def slices_for_new_run(
    config: TrainingConfig, pairing: Pairing | None, progress: Progress, overwrite: bool
) -> tuple[TrainingConfig, Prepared, Pairing | None]:
    """The configuration that fits the slices, the slices, and their pairing table unless a cache had them all.

    Synthesis must see a scan as training did. So another release's slices are made again, if their scans are at hand.
    """
    if not (cache := config.given_cache):
        return config, *fill_cache(config, pairing or survey(config), config.output / OWN_CACHE, progress, overwrite)
    stored = read_index(cache, config.slicing)
    if stored and stored.is_current:
        return config, stored, None
    try:
        import_module("SimpleITK")  # a machine that only trains need not have it
        pairing = survey(config)
    except (MRSynthError, ImportError) as error:
        return *_as_it_is(config, cache, error), None
    log.info("%s holds no slices of this release for this run, so they are prepared from its scans.", cache)
    return config, *fill_cache(config, pairing, cache, progress, overwrite)


def slices_for_resumed_run(config: TrainingConfig, record: Record, progress: Progress) -> Prepared:
    """Those that the run started with, whichever release made them. Raises OtherRun if the dataset is another."""
    cache = config.given_cache or config.output / OWN_CACHE
    stored = read_index(cache, config.slicing)
    if config.given_cache and stored:
        if stored.data != record.data:
            raise OtherRun(config.output, "another dataset")
        return stored
    from mrsynth.training.data.preparation import data_key, readable_cases

    pairing = survey(config)
    progress(0, "Checking the scans")
    cases, _ = readable_cases(pairing.cases, config.slicing)
    is_same = data_key(cases) == record.data
    if stored and stored.data == record.data:
        # An earlier release may have named the same scans' patients otherwise.
        is_renamed = record.format < FORMAT_VERSION and stored.holds([digests for _, digests in cases])
        if is_same or is_renamed:
            return stored
    if not is_same:
        raise OtherRun(config.output, "another dataset")
    return fill_cache(config, pairing, cache, progress, overwrite=False)[0]


def _as_it_is(config: TrainingConfig, cache: Path, error: Exception) -> tuple[TrainingConfig, Prepared]:
    """The slices of a cache whose scans cannot be read, and a configuration whose model says how they were made."""
    for fitting, difference in _earlier_forms(config):
        if stored := read_index(cache, fitting.slicing):
            release = (
                "" if stored.is_current else " They are from another release, which may have scaled them otherwise."
            )
            log.warning(
                "The scans of %s cannot be read here, so its slices are used as they are.%s%s",
                cache,
                release,
                difference,
            )
            return fitting.with_preprocessing(calibration=stored.calibration), stored
    raise _no_slices(config, cache, error) from error


def _earlier_forms(config: TrainingConfig) -> Iterator[tuple[TrainingConfig, str]]:
    """`config`, and then what release 0.3.0 made of the same command, each with a sentence on the difference."""
    yield config, ""
    config = config.with_preprocessing(cupping=False)
    yield config, " They still have their cupping, so the new model will not take that out of a CT."
    if not config.parent:
        model, scale = config.description, IntensityScale(config.recipe.slices.get("ct_scale", "ct-window"))
        sources = tuple(replace(one, scale=scale) if one.contrast.is_ct else one for one in model.sources)
        yield replace(config, description=replace(model, sources=sources)), " They hold only the source's brain window."


def _no_slices(config: TrainingConfig, cache: Path, error: Exception) -> MRSynthError:
    """The refusal of a cache that lacks the slices for `config`, and whose scans cannot be read because of `error`."""
    if find_index(cache, config.slicing):
        cause, way_on = f"{cache} has lost some of its slices, or its {MANIFEST} has been edited", "restore the cache"
    else:
        user = f"the model {config.parent.name}" if config.parent else "this recipe"
        cause = f"{cache} was prepared for another recipe or model: {user} needs other slices than it holds"
        way_on = "fine-tune the very model file that it was prepared for, since a bundled one changes between releases"
        if fitting := [name for name in recipe_names() if _suits(name, config, cache)]:
            way_on = f"train from random weights with the recipe {' or '.join(fitting)}, or {way_on}"
    return MRSynthError(
        f"{cause}. New slices need its scans, which cannot be read: {error}\n"
        f"Bring the scans back. Without them, {way_on}."
    )


def _suits(name: str, config: TrainingConfig, cache: Path) -> bool:
    recipe = load_recipe(name, config.changes)
    return bool(
        find_index(cache, replace(config, recipe=recipe, description=recipe.describe(*config.contrasts)).slicing)
    )
