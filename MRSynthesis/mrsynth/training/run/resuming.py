"""A run goes on as it recorded itself. The command only has to ask for nothing else."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count, takewhile
from pathlib import Path

import safetensors

from mrsynth.core.errors import Hint, MRSynthError
from mrsynth.models.catalogue import BUNDLED_FOLDER, RUN_MODEL, is_finished
from mrsynth.models.description import EXPECTED_ERROR, IMAGE, Architecture, Card, Description, ModelInfo, read_info
from mrsynth.training.config import TrainingConfig
from mrsynth.training.data.cache import read_index
from mrsynth.training.recipe import Recipe, dotted, is_own
from mrsynth.training.record import Record, damaged
from mrsynth.training.run.journal import CHECKPOINT, OWN_CACHE, run_folders

# These must agree whether the user chose them or not. The others may change with the bundled recipes.
DECISIVE = (
    *("source", "target", "seed", "folds", "force", "allow", "processes"),
    *("objective", "options.simulated", "options.paired", "options.unpaired"),
)


class OtherRun(MRSynthError):
    """The folder holds a run that was started with something else."""

    def __init__(self, run: Path, what: str) -> None:
        super().__init__(
            f"{run} was started with {what}. Repeat its command to resume it, or choose a new folder.",
            hint=Hint("overwrite", "replace it", True),
        )


def resumed_config(config: TrainingConfig, record: Record, processes: int) -> TrainingConfig:
    """Today's `config` with the recipe and the models of `record`. Raises OtherRun if the two contradict each other."""
    base, chosen = config.chosen_settings()
    asked, stored = dotted(config.settings(processes)), dotted(record.settings)
    watched = dict.fromkeys([*DECISIVE, *chosen, *record.changed])
    changed = [name for name in watched if (asked.get(name) or None) != (stored.get(name) or None)]
    if base and record.base and base != record.base:
        changed.append("recipe")
    if not _is_same_parent(config, record):
        changed.append("from")
    if changed:
        raise OtherRun(config.output, f"other settings ({', '.join(changed)})")
    network = config.description.architecture
    try:
        config = replace(config, recipe=Recipe.from_settings(record.settings))
        if record.description:
            config = replace(config, description=Description.from_dict(record.description))
        else:
            config = replace(config, description=_unrecorded(config, record)).with_preprocessing(calibration=1)
        if is_own(config.description.architecture.name) and config.description.architecture != network:
            raise OtherRun(config.output, "another network")  # a record alone must import nothing
        return replace(config, parent=_recorded_parent(config.parent, record) if config.parent else None)
    except (ValueError, KeyError, TypeError) as error:
        raise damaged(config.output) from error


def _is_same_parent(config: TrainingConfig, record: Record) -> bool:
    parent = config.parent
    if (parent.identity if parent else None) == record.settings.get("from"):
        return True
    if not (parent and record.settings.get("from") and parent.path.parent == BUNDLED_FOLDER):
        return False
    # An update has replaced the bundled model. A run that has weights of its own needs it no more.
    is_same_name = not record.parent or record.parent["given"] == config.start_from
    folders = run_folders(config.output, config.folds)
    return is_same_name and all((folder / CHECKPOINT).exists() or is_finished(folder) for folder in folders)


def _recorded_parent(parent: ModelInfo, record: Record) -> ModelInfo:
    if parent.identity == (identity := record.settings["from"]):
        return parent
    if record.parent:
        description = Description.from_dict(record.parent["description"])
        return replace(parent, identity=identity, description=description).with_target(record.parent["target"])
    card = Card(training_data="that of an earlier bundled model.", terms="those of an earlier bundled model.")
    return replace(parent, identity=identity, description=replace(parent.description, card=card, patients=()))


def _unrecorded(config: TrainingConfig, record: Record) -> Description:
    """Records before format 3 hold no description, so it is worked out from the rest of the run."""
    run = config.output
    if (run / RUN_MODEL).is_file():
        model = read_info(run / RUN_MODEL).description
        return Description(model.sources, model.targets, model.architecture, model.preprocessing)
    config = config.with_preprocessing(cupping=False)
    by_recipe = config.recipe.describe(record.settings["source"], record.settings["target"])
    if config.parent is None:
        return by_recipe
    if config.parent.identity == record.settings["from"]:
        return config.description
    for description in _fitting_checkpoint(run, by_recipe, config.description):
        if read_index(config.given_cache or run / OWN_CACHE, replace(config, description=description).slicing):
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
