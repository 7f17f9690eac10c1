"""Which models there are: the bundled ones and the user's. Needs only the standard library."""

import glob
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


class BundledName(str):
    """A name that the user did not type, so that no model of theirs answers to it."""

    __slots__ = ()


class _Displaced(ModelInfo):
    """A bundled model whose name one of the user's has taken."""

    @property
    def stem(self) -> str:
        return BUNDLED_PREFIX + super().stem


DEFAULT_MODEL: str = BundledName("ct-t2")
BUNDLED_PREFIX = "bundled-"
BUNDLED_FOLDER = Path(__file__).parent / "weights"
SUFFIX = ".safetensors"
BUNDLED_ANATOMY = BUNDLED_FOLDER / "second" / f"anatomy{SUFFIX}"  # it makes no images, so the lists leave it out
# What a training run leaves, as far as the users of its models need to know.
RUN_MODEL, REVERSE_MODEL, RUN_RECORD, FOLDS_RECORD = f"model{SUFFIX}", f"reverse{SUFFIX}", "run.json", "folds.json"
UNFINISHED = "Not measured: the run has not finished."  # its card's accuracy until then

log = logging.getLogger(__name__)


def user_folder() -> Path:
    """The folder of the user's own models, shared by the panel and the command line."""
    return Path(os.environ.get("MRSYNTH_MODELS") or os.path.expanduser("~/.mrsynth/models"))  # noqa: PTH111


def list_models() -> list[ModelInfo]:
    """Bundled models, then the user's, with one entry for each target of a file. An unreadable file is logged."""
    own = _models_in(user_folder(), quiet=False)
    return [
        *(_displaced(one) if name in own else one for name, one in _models_in(BUNDLED_FOLDER).items()),
        *own.values(),
    ]


def find_model(model: str | Path | ModelInfo = DEFAULT_MODEL, target: str | None = None) -> ModelInfo:
    """Look a model up. A run in the current folder comes before the user's models, and those before the bundled ones.

    Args:
        model: Its name, its file, the folder of the run that trained it, or an earlier result of this function.
        target: Which of its targets is meant. By default, the one that the name stands for, or else the first.
    """
    if isinstance(model, ModelInfo):
        return model.with_target(target)
    is_run = not isinstance(model, BundledName) and any(
        os.path.isfile(Path(model, name))  # noqa: PTH113  # unlike `is_file`, also in a folder that cannot be read
        for name in (RUN_MODEL, FOLDS_RECORD)
    )
    found = listed_model(model) if isinstance(model, str) and not is_run else None
    found = found or _read_model(model)
    bundled = _models_in(BUNDLED_FOLDER).get(model) if isinstance(model, str) else None
    if bundled and bundled.path != found.path:
        log.warning("%s is your own %s. The bundled model is %s%s.", model, found.path, BUNDLED_PREFIX, model)
    return found.with_target(target)


def listed_model(name: str) -> ModelInfo | None:
    """The user's or the bundled model of this `name`, whatever lies in the current folder."""
    bundled = _models_in(BUNDLED_FOLDER)
    if isinstance(name, BundledName):
        return bundled.get(name)
    displaced = {BUNDLED_PREFIX + known: _displaced(one) for known, one in bundled.items()}
    return (bundled | displaced | _models_in(user_folder())).get(name)


def _read_model(model: str | Path) -> ModelInfo:
    files = [path for path in _model_files() if path.stem == model]  # one with several targets, or a damaged one
    for path in (Path(model), Path(model, RUN_MODEL)):
        if path.is_file():
            return read_info(path)
    if fold_count(Path(model)):
        raise MRSynthError(f"{model} holds a model for each fold. Choose one, such as {fold_folder(Path(model), 1)}.")
    if files:
        return read_info(files[0])
    names = ", ".join(one.name for one in list_models())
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
    models = []
    for number in range(1, fold_count(run) + 1):
        if not is_finished(folder := fold_folder(run, number)):
            raise MRSynthError(f"{folder} has not finished. Repeat the train command to resume it.")
        models.append(folder / RUN_MODEL)
    return models


def fold_count(run: Path) -> int:
    """The number of folds of `run`; 0 if it is no cross-validation."""
    if not (run / FOLDS_RECORD).is_file():
        return 0
    try:
        return int(json.loads((run / FOLDS_RECORD).read_bytes())["folds"])
    except (ValueError, KeyError, TypeError, OverflowError) as error:
        raise MRSynthError(f"{run / FOLDS_RECORD} is damaged. Delete it and repeat the train command.") from error


def fold_folder(run: Path, number: int) -> Path:
    """Where the fold of this `number`, from 1, is trained."""
    return run / f"fold-{number}"


def is_finished(run: Path) -> bool:
    """Whether `run` holds its final model, measured."""
    return (run / RUN_MODEL).is_file() and read_info(run / RUN_MODEL).description.card.accuracy != UNFINISHED


def _entries(model: ModelInfo) -> list[ModelInfo]:
    return [replace(model, target=target) for target in model.description.target_contrasts]


def _displaced(model: ModelInfo) -> ModelInfo:
    return _Displaced(**vars(model))


def _models_in(folder: Path, quiet: bool = True) -> dict[str, ModelInfo]:
    models: dict[str, ModelInfo] = {}
    for path in _files_in(folder):
        try:
            for entry in _entries(read_info(path)):
                models.setdefault(entry.name, entry)
        except (MRSynthError, OSError) as error:
            if not quiet:
                log.warning("%s", describe(error))
    return models


def _model_files() -> list[Path]:
    return [*_files_in(user_folder()), *_files_in(BUNDLED_FOLDER), BUNDLED_ANATOMY]


def _files_in(folder: Path) -> list[Path]:
    """Unlike `Path.glob`, this finds nothing in a folder that cannot be read, such as another user's home."""
    return [folder / name for name in sorted(glob.glob(f"*{SUFFIX}", root_dir=folder))]  # noqa: PTH207
