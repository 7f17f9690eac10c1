"""Which models there are: the bundled ones and the user's. Needs only the standard library."""

import json
import logging
import os
import shutil
from dataclasses import replace
from itertools import count
from pathlib import Path

from mrsynth.core.errors import MRSynthError, describe
from mrsynth.models.description import ModelInfo, read_info
from mrsynth.outputs.atomic import atomic_path

DEFAULT_MODEL = "ct-t2"
BUNDLED_FOLDER = Path(__file__).parent / "weights"
SUFFIX = ".safetensors"
# What a training run leaves, as far as the users of its models need to know.
RUN_MODEL, REVERSE_MODEL, RUN_RECORD, FOLDS_RECORD = f"model{SUFFIX}", f"reverse{SUFFIX}", "run.json", "folds.json"
UNFINISHED = "Not measured: the run has not finished."  # its card's accuracy until then

log = logging.getLogger(__name__)


def user_folder() -> Path:
    """The folder of the user's own models, shared by the panel and the command line."""
    return Path(os.environ.get("MRSYNTH_MODELS") or Path.home() / ".mrsynth" / "models")


def list_models() -> list[ModelInfo]:
    """Bundled models, then the user's, with one entry for each target of a file. An unreadable file is logged."""
    return list(_models_by_name().values())


def find_model(model: str | Path | ModelInfo = DEFAULT_MODEL, target: str | None = None) -> ModelInfo:
    """Look a model up.

    Args:
        model: Its name, its file, the folder of the run that trained it, or an earlier result of this function.
        target: Which of its targets is meant. By default, the one that the name stands for, or else the first.
    """
    if isinstance(model, ModelInfo):
        return model.with_target(target)
    if isinstance(model, str) and (named := _models_by_name(quiet=True).get(model)):
        return named.with_target(target)
    files = [path for path in _model_files() if path.stem == model]  # one with several targets, or a damaged one
    for path in (Path(model), Path(model, RUN_MODEL), *files):
        if path.is_file():
            return read_info(path).with_target(target)
    if fold_count(Path(model)):
        raise MRSynthError(f"{model} holds a model for each fold. Choose one, such as {fold_folder(Path(model), 1)}.")
    names = ", ".join(_models_by_name(quiet=True))
    raise MRSynthError(f"There is no model '{model}'. Give a model file, or one of: {names}.")


def add_model(path: Path, name: str | None = None) -> ModelInfo:
    """Copy a model file into the user's folder, and return its first target's entry.

    Args:
        path: The file.
        name: Its name there; by default, its own. A name that another model has gets a number: nothing is replaced.
    """
    model, known = read_info(path), list_models()
    for other in known:
        if (other.identity, other.description) == (model.identity, model.description):
            return other
    stem = Path(name or model.stem).name
    taken = {"model", *(file.stem.casefold() for file in _model_files()), *(other.name.casefold() for other in known)}
    for number in count(1):
        copy = replace(model, path=user_folder() / ((stem if number == 1 else f"{stem}-{number}") + SUFFIX))
        if taken.isdisjoint(word.casefold() for word in (copy.path.stem, *(one.name for one in _entries(copy)))):
            break
    with atomic_path(copy.path) as draft:
        shutil.copyfile(path, draft)
    return copy


def fold_models(run: Path) -> list[Path]:
    """The model file of each fold of the cross-validation `run`, in order; none if it is any other path."""
    folders = [fold_folder(run, number) for number in range(1, fold_count(run) + 1)]
    for folder in folders:
        if not is_finished(folder):
            raise MRSynthError(f"{folder} has not finished. Repeat the train command to resume it.")
    return [folder / RUN_MODEL for folder in folders]


def fold_count(run: Path) -> int:
    """The number of folds of `run`; 0 if it is no cross-validation."""
    if not (run / FOLDS_RECORD).is_file():
        return 0
    try:
        return int(json.loads((run / FOLDS_RECORD).read_bytes())["folds"])
    except (ValueError, KeyError, TypeError) as error:
        raise MRSynthError(f"{run / FOLDS_RECORD} is damaged. Delete it and repeat the train command.") from error


def fold_folder(run: Path, number: int) -> Path:
    """Where the fold of this `number`, from 1, is trained."""
    return run / f"fold-{number}"


def is_finished(run: Path) -> bool:
    """Whether `run` holds its final model, measured."""
    return (run / RUN_MODEL).is_file() and read_info(run / RUN_MODEL).description.card.accuracy != UNFINISHED


def _entries(model: ModelInfo) -> list[ModelInfo]:
    return [replace(model, target=target) for target in model.description.target_contrasts]


def _models_by_name(quiet: bool = False) -> dict[str, ModelInfo]:
    models: dict[str, ModelInfo] = {}
    for path in _model_files():
        try:
            for entry in _entries(read_info(path)):
                models.setdefault(entry.name, entry)
        except (MRSynthError, OSError) as error:
            if not quiet:
                log.warning("%s", describe(error))
    return models


def _model_files() -> list[Path]:
    return [path for folder in (BUNDLED_FOLDER, user_folder()) for path in sorted(folder.glob(f"*{SUFFIX}"))]
