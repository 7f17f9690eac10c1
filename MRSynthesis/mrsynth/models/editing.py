"""Reword a model's card, and make a copy to share. Needs only the standard library."""

import json
import shutil
from pathlib import Path

from mrsynth.core.errors import MRSynthError, WrongType
from mrsynth.models.catalogue import BUNDLED_FOLDER, SUFFIX, find_model
from mrsynth.models.description import ModelInfo, read_info
from mrsynth.models.header import METADATA_KEY, read_fields
from mrsynth.outputs import Outputs, PathName
from mrsynth.outputs.atomic import atomic_path

LONGEST_TEXT = 10_000  # characters
NO_PATIENTS = "This copy does not know its patients, so nothing stops them from being used to test it."


def edit_card(model: str | Path | ModelInfo, *, summary: str | None = None, terms: str | None = None) -> ModelInfo:
    """Change a model's card in its file. Its weights, its identity and its measured figures stay as they are.

    Args:
        model: One of the user's models: its name, its file, or the folder of its run.
        summary: The line that lists of models show. None keeps it.
        terms: The terms on which the model may be used and shared. None keeps them.
    """
    info = find_model(model)
    if info.path.resolve().parent == BUNDLED_FOLDER.resolve():
        raise MRSynthError(f"{info.name} is a bundled model. Copy {info.path}, and edit the copy.")
    fields = read_fields(info.path)
    for name, text in (("summary", summary), ("terms", terms)):
        if text is None:
            continue
        if not isinstance(text, str):
            raise WrongType(name, text, "text")
        if len(text) > LONGEST_TEXT:
            raise MRSynthError(f"The text for a card's {name} may have at most {LONGEST_TEXT} characters.")
        fields["card"][name] = text
    with atomic_path(info.path.resolve()) as draft:
        _copy_with_metadata(info.path, draft, {METADATA_KEY: json.dumps(fields)})
        shutil.copymode(info.path, draft)
    return read_info(info.path).with_target(info.target)


def share_model(model: str | Path | ModelInfo, output: PathName, *, overwrite: bool = False) -> ModelInfo:
    """Write a copy of a model without its patients' digests, by which the owner of a scan could tell that it was used.

    Args:
        model: Its name, its file, or the folder of its run. It stays as it is.
        output: The copy's file. It has the same identity, and gives the same images.
        overwrite: Replace that file if it exists.
    """
    info = find_model(model)
    outputs = Outputs([(output, "model")], inputs=[info.path], overwrite=overwrite)
    if Path(output).suffix != SUFFIX:
        raise MRSynthError(f"The name of a model file ends in {SUFFIX}, and {output} does not.")
    fields = read_fields(info.path)
    if fields.pop("patients", None):
        fields["card"]["training_data"] = f"{info.description.card.training_data} {NO_PATIENTS}"
    with outputs.writing() as draft:
        _copy_with_metadata(info.path, draft(output), {METADATA_KEY: json.dumps(fields)})
    return read_info(Path(output)).with_target(info.target)


def _copy_with_metadata(original: Path, copy: Path, metadata: dict[str, str]) -> None:
    """The tensors' offsets count from the header's end, so they hold whatever its length."""
    with original.open("rb") as old, copy.open("wb") as new:
        header = json.loads(old.read(int.from_bytes(old.read(8), "little")))
        header["__metadata__"] |= metadata
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8)  # which keeps the tensors aligned
        new.write(len(text).to_bytes(8, "little") + text)
        shutil.copyfileobj(old, new)
