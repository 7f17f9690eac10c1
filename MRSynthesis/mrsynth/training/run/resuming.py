"""A run goes on as it recorded itself. The command only has to ask for nothing else."""

import json
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import safetensors

from mrsynth.core.errors import MRSynthError
from mrsynth.models.catalogue import BUNDLED_FOLDER, RUN_MODEL, fold_folder
from mrsynth.models.description import EXPECTED_ERROR, IMAGE, Architecture, Card, Description, ModelInfo, read_info
from mrsynth.training.data.cache import read_index
from mrsynth.training.prepare import Plan
from mrsynth.training.recipe import Recipe, chosen_settings, dotted
from mrsynth.training.request import Request
from mrsynth.training.run.folders import OWN_CACHE
from mrsynth.training.run.journal import CHECKPOINT
from mrsynth.training.run.record import Record, damaged

# These must agree whether the user chose them or not. The others may change with the bundled recipes.
DECISIVE = (
    *("source", "target", "seed", "folds", "force", "processes"),
    *("objective", "options.simulated", "options.paired", "options.unpaired"),
)


class OtherRun(MRSynthError):
    """The folder holds a run that was started with something else."""

    def __init__(self, run: Path, what: str) -> None:
        super().__init__(
            f"{run} was started with {what}. Repeat its command to resume it, choose a new folder, "
            "or add --overwrite to replace it."
        )


def settings_of(plan: Plan, request: Request, processes: int) -> dict[str, Any]:
    """What a record keeps as its `settings`, as JSON gives them back."""
    model = plan.description
    settings: dict[str, Any] = {"source": "+".join(model.source_contrasts), "target": "+".join(model.target_contrasts)}
    settings |= {"seed": request.seed or 0, "folds": request.folds, "force": plan.force, "processes": processes}
    settings["from"] = plan.parent.identity if plan.parent else None
    return json.loads(json.dumps(settings | asdict(plan.recipe)))


def resumed_plan(plan: Plan, request: Request, record: Record, processes: int) -> Plan:
    """Today's `plan` with the recipe and the models of `record`. Raises OtherRun if `request` contradicts that."""
    run, (base, chosen) = request.run, chosen_settings(request.recipe, request.changes)
    asked, stored = dotted(settings_of(plan, request, processes)), dotted(record.settings)
    watched = dict.fromkeys([*DECISIVE, *chosen, *record.changed])
    changed = [name for name in watched if (asked.get(name) or None) != (stored.get(name) or None)]
    changed += ["recipe"] * bool(base and record.base and base != record.base)
    changed += ["from"] * (not _is_same_parent(plan.parent, request, record))
    if changed:
        raise OtherRun(run, f"other settings ({', '.join(changed)})")
    try:
        plan = replace(plan, recipe=Recipe.from_settings(record.settings))
        description = (
            Description.from_dict(record.description) if record.description else _unrecorded(plan, run, record)
        )
        return replace(plan, description=description, parent=plan.parent and _recorded_parent(plan.parent, record))
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(run) from error


def _is_same_parent(parent: ModelInfo | None, request: Request, record: Record) -> bool:
    if (parent.identity if parent else None) == record.settings.get("from"):
        return True
    if not (parent and record.settings.get("from") and parent.path.parent == BUNDLED_FOLDER):
        return False
    # An update has replaced the bundled model. A run that has a checkpoint needs its weights no more.
    folders = [fold_folder(request.run, number + 1) for number in range(request.folds or 0)] or [request.run]
    is_same_name = not record.parent or record.parent["given"] == request.start_from
    return is_same_name and all((folder / CHECKPOINT).exists() for folder in folders)


def _recorded_parent(parent: ModelInfo, record: Record) -> ModelInfo:
    if parent.identity == (identity := record.settings["from"]):
        return parent
    if record.parent:
        description = Description.from_dict(record.parent["description"])
        return replace(parent, identity=identity, description=description).with_target(record.parent["target"])
    card = Card(training_data="that of an earlier bundled model.", terms="those of an earlier bundled model.")
    return replace(parent, identity=identity, description=replace(parent.description, card=card, patients=()))


def _unrecorded(plan: Plan, run: Path, record: Record) -> Description:
    """Records before format 3 hold no description, so it is worked out from the rest of the run."""
    if (run / RUN_MODEL).is_file():
        model = read_info(run / RUN_MODEL).description
        return Description(model.sources, model.targets, model.architecture, model.preprocessing)
    by_recipe = plan.recipe.describe(record.settings["source"], record.settings["target"])
    if plan.parent is None:
        return by_recipe
    if plan.parent.identity == record.settings["from"]:
        return plan.description
    for description in _fitting_checkpoint(run, by_recipe, plan.description):
        if read_index(plan.given_cache or run / OWN_CACHE, replace(plan, description=description).slicing):
            return description
    raise OtherRun(run, "a bundled model that has been replaced, and its slices are gone")


def _fitting_checkpoint(run: Path, by_recipe: Description, by_parent: Description) -> Iterator[Description]:
    """What a replaced bundled model may have been. Its U-Net shows in the checkpoint, and the cache tells the rest."""
    try:
        with safetensors.safe_open(run / CHECKPOINT, "np") as file:
            shapes = {name.removeprefix("weights/generator."): file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise MRSynthError(f"{run / CHECKPOINT} is damaged. Train into a new folder.") from error
    width, slices, *_ = shapes["stem.0.0.weight"]
    levels = takewhile(shapes.__contains__, (f"down.{level}.0.0.weight" for level in count()))
    network = Architecture("unet", {"widths": [width, *(shapes[name][0] for name in levels)]}, (IMAGE, EXPECTED_ERROR))
    for geometry in (by_recipe.preprocessing, by_parent.preprocessing):
        yield replace(by_recipe, architecture=network, preprocessing=replace(geometry, neighbours=slices // 2))
