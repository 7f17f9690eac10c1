"""Which models there are: the bundled ones and the user's. Needs only the standard library."""

import logging
import os
import shutil
from itertools import count
from pathlib import Path

from mrsynth.atomic import atomic_path
from mrsynth.errors import MRSynthError, describe
from mrsynth.models.description import ModelInfo, read_info

DEFAULT_MODEL = "ct-t2"
BUNDLED_FOLDER = Path(__file__).parent / "weights"
SUFFIX = ".safetensors"
RUN_MODEL = f"model{SUFFIX}"

log = logging.getLogger(__name__)


def user_folder() -> Path:
    """The folder of the user's own models, shared by the panel and the command line."""
    return Path(os.environ.get("MRSYNTH_MODELS") or Path.home() / ".mrsynth" / "models")


def list_models() -> list[ModelInfo]:
    """Bundled models, then the user's. A file that cannot be read is logged and left out."""
    models = []
    for path in _model_files().values():
        try:
            models.append(read_info(path))
        except (MRSynthError, OSError) as error:
            log.warning("%s", describe(error))
    return models


def find_model(model: str | Path = DEFAULT_MODEL) -> ModelInfo:
    """Look a model up by its name, its file, or the folder of the run that trained it."""
    files = _model_files()
    if isinstance(model, str) and model in files:
        return read_info(files[model])
    for path in (Path(model), Path(model, RUN_MODEL)):
        if path.is_file():
            return read_info(path)
    raise MRSynthError(f"There is no model '{model}'. Give a model file, or one of: {', '.join(files)}.")


def add_model(path: Path, name: str | None = None) -> ModelInfo:
    """Copy a model file into the user's folder. A name that another model has gets a number: nothing is replaced."""
    model = read_info(path)
    for known in list_models():
        if (known.identity, known.description) == (model.identity, model.description):
            return known
    stem = Path(name or model.name).name
    taken = {"model", *(known.casefold() for known in _model_files())}
    candidates = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    destination = user_folder() / (next(free for free in candidates if free.casefold() not in taken) + SUFFIX)
    with atomic_path(destination) as draft:
        shutil.copyfile(path, draft)
    return read_info(destination)


def _model_files() -> dict[str, Path]:
    files: dict[str, Path] = {}
    for folder in (BUNDLED_FOLDER, user_folder()):
        for path in sorted(folder.glob(f"*{SUFFIX}")):
            files.setdefault(path.stem, path)
    return files
