"""`prepare`: from datasets to a slice cache."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mrsynth.core.contrasts import parse_contrasts
from mrsynth.core.errors import MRSynthError
from mrsynth.core.progress import Progress, silent
from mrsynth.datasets.pairing import MAX_DAYS, Pairing
from mrsynth.models.catalogue import find_model
from mrsynth.models.description import MAX_CONTRASTS, Description, ModelInfo
from mrsynth.outputs import as_path, check_folder, claimed_folder
from mrsynth.training.data import cache
from mrsynth.training.data.cache import MANIFEST, Prepared, Slicing
from mrsynth.training.recipe import DEFAULT_RECIPE, Recipe, load_recipe
from mrsynth.training.request import Request
from mrsynth.training.run.folders import CACHE

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """What is to be made, from what."""

    datasets: list[Path]
    patterns: Mapping[str, str] | None
    max_days: int
    recipe: Recipe
    description: Description
    parent: ModelInfo | None
    force: bool

    @property
    def slicing(self) -> Slicing:
        model, recipe = self.description, self.recipe
        uses = (recipe.simulates_ct, recipe.uses_unpaired, recipe.uses_label_maps)
        settings = (model.preprocessing, recipe.registration, *uses, self.force)
        return Slicing(model.sources, model.targets, *settings)

    @property
    def given_cache(self) -> Path | None:
        return self.datasets[0] if cache.cache_contrasts(self.datasets[0]) else None

    def survey(self, may_be_empty: bool = False) -> Pairing:
        """The pairing table of the datasets. One without a case is refused, unless it `may_be_empty`."""
        from mrsynth.datasets.find import require_cases, survey

        paths = [self.given_cache / MANIFEST] if self.given_cache else self.datasets
        pairing = survey(paths, *self.slicing.pairing, self.patterns, self.max_days, extras=self.slicing.extras)
        if not may_be_empty:
            require_cases(pairing)
        return pairing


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
    max_days: int = MAX_DAYS,
    force: bool = False,
    dry_run: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Pairing:
    """Pair, register and slice datasets into a cache, and return the pairing table, which is saved there too.

    Args:
        datasets: Folders or CSV manifests, or a cache to add other slices to.
        output: The cache's folder. Cases that it already holds are not prepared again.
        source, target, recipe, changes, start_from: As for `train`. The slices suit the run that they describe.
        patterns: Regular expressions for scans' names, by contrast.
        max_days: The most days between the scans of a pair.
        force: Keep pairs whose anatomy does not match after registration.
        dry_run: Stop after the table.
        overwrite: Write into a folder that is no cache.
        progress: Hears how far the work is.
    """
    folder, paths = as_path(output, "output"), as_paths(datasets)
    request = Request(
        paths, folder, source, target, recipe, changes or {}, None, None, start_from, patterns or {}, max_days, force
    )
    plan = plan_of(request.with_recorded_defaults())
    check_folder(folder, CACHE, inputs=paths, overwrite=overwrite)
    pairing = plan.survey(may_be_empty=dry_run)
    if dry_run:
        with claimed_folder(folder, CACHE, inputs=paths, overwrite=overwrite):
            save_table(plan, pairing, folder)
        return pairing
    return fill_cache(plan, pairing, folder, progress, overwrite)[1]


def as_paths(datasets: Paths) -> list[Path]:
    """The argument `datasets`, which is one path or several."""
    several = isinstance(datasets, Iterable) and not isinstance(datasets, str | bytes)
    return [as_path(path, "datasets") for path in (datasets if several else [datasets])]  # type: ignore[union-attr]


def plan_of(request: Request) -> Plan:
    """What `request` means with today's recipes and models."""
    recipe = load_recipe(request.recipe, request.changes)
    choices = (request.start_from, request.patterns, request.max_days, request.force)
    return make_plan(request.datasets, request.source, request.target, recipe, *choices)


def make_plan(
    datasets: Paths,
    source: str | None,
    target: str | None,
    recipe: Recipe,
    start_from: str | Path | None,
    patterns: Mapping[str, str] | None,
    max_days: int,
    force: bool = False,
) -> Plan:
    """Fill in the defaults of these arguments of `train`, and refuse what cannot work."""
    paths = as_paths(datasets)
    if not paths or (len(paths) > 1 and any(map(cache.cache_contrasts, paths))):
        raise MRSynthError("Give one or more datasets, or a single cache.")
    if missing := [path for path in paths if not os.path.lexists(path)]:
        raise MRSynthError(f"{missing[0]} does not exist.")
    parent = find_model(start_from) if start_from else None
    usual = cache.cache_contrasts(paths[0]) or _contrasts_of(parent, start_from)
    description = _describe(recipe, source or usual[0], target or usual[1], parent)
    return Plan(paths, patterns, max_days, recipe, description, parent, force)


def _contrasts_of(parent: ModelInfo | None, given_as: object) -> tuple[str, str]:
    """A name such as ct-t2 stands for one target of its file, and a path for all."""
    if parent is None:
        return "ct", "t2"
    model = parent.description
    return "+".join(model.source_contrasts), parent.target if given_as == parent.name else "+".join(
        model.target_contrasts
    )


def _describe(recipe: Recipe, source: str, target: str, parent: ModelInfo | None) -> Description:
    sources, targets = parse_contrasts(source), parse_contrasts(target)
    if both := [name for name in sources if name in targets]:
        raise MRSynthError(f"The source and the target are both {both[0]}. Give two different contrasts.")
    if max(len(sources), len(targets)) > MAX_CONTRASTS:
        raise MRSynthError(f"A model has at most {MAX_CONTRASTS} sources, and as many targets.")
    if recipe.simulates_ct and not (len(sources) == 1 and sources[0].is_ct and set(targets) <= {"t2", "t1", "flair"}):
        raise MRSynthError(
            "A recipe that simulates CT trains from ct to t2, t1 or flair. Use the unet recipe for other contrasts."
        )
    if parent is None:
        return recipe.describe(source, target)
    from mrsynth.training.fine_tuning import child_description  # it imports torch

    return child_description(parent, source, target)


def fill_cache(
    plan: Plan, pairing: Pairing, folder: Path, progress: Progress, overwrite: bool
) -> tuple[Prepared, Pairing]:
    """Prepare the cases of `pairing` in the cache `folder`. Returns them, and the table with what became of each."""
    from mrsynth.training.data.preparation import prepare_cases

    log.info("%s", pairing.table())
    cases, slicing = pairing.cases, plan.slicing
    progress(0, "Checking the scans")
    with claimed_folder(folder, CACHE, inputs=plan.datasets, overwrite=overwrite):
        is_cache = cache.cache_contrasts(folder)  # refuses a newer format
        save_table(plan, pairing, folder)
        if not (is_cache and plan.given_cache):  # one run in another direction does not change the cache's own
            cache.mark_cache(folder, slicing)
        prepared, outcomes = prepare_cases(cases, folder, slicing, progress)
        pairing = pairing.amended({}, outcomes)
        save_table(plan, pairing, folder)
        cache.write_index(prepared, slicing)
    if not prepared.stacks:
        wanted = " and a ".join(slicing.paired_contrasts)
        raise MRSynthError(f"No case has a usable {wanted} that belong together. {folder / MANIFEST} says why.")
    return prepared, pairing


def save_table(plan: Plan, pairing: Pairing, folder: Path) -> None:
    """A table that was fed back is an input, and stays as the user left it."""
    from mrsynth.datasets.manifest import write_manifest

    inputs = {path.resolve() for path in plan.datasets}
    if not inputs & {folder.resolve(), (folder / MANIFEST).resolve()} or not (folder / MANIFEST).exists():
        write_manifest(folder / MANIFEST, pairing)
