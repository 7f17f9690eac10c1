"""The anatomy model, which follows a CT model. Needs only the standard library."""

from pathlib import Path

from mrsynth.core.errors import Hint, MRSynthError
from mrsynth.core.scales import IntensityScale
from mrsynth.models.catalogue import BUNDLED_ANATOMY, BUNDLED_FOLDER, SUFFIX, find_model
from mrsynth.models.description import ModelInfo, read_info
from mrsynth.networks.anatomy_layout import ANATOMY, CONTRASTS


def anatomy_model_for(first: ModelInfo, chosen: str | Path | ModelInfo | None = None) -> ModelInfo | None:
    """The `chosen` anatomy model; or else the bundled one, if `first` is the bundled CT model whose images it knows."""
    if chosen is None:
        return read_info(BUNDLED_ANATOMY) if has_anatomy_model(first) else None
    model = find_model(chosen)
    if model.description.architecture.name != ANATOMY:
        raise MRSynthError(f"{model.name} is no anatomy model. The recipe {ANATOMY} trains one.")
    require_feeds_anatomy(first)
    return model


def has_anatomy_model(first: ModelInfo) -> bool:
    """Whether the bundled anatomy model follows this one, as it does a copy of the bundled CT model."""
    return first.identity == read_info(BUNDLED_FOLDER / f"ct{SUFFIX}").identity


def refuse_as_first(model: ModelInfo) -> None:
    """Refuse an anatomy model where one that makes images is needed."""
    if model.description.architecture.name == ANATOMY:
        text = f"{model.stem} is an anatomy model, which makes no images by itself."
        raise MRSynthError(text, hint=Hint("anatomy_model", "use it after the CT model", str(model.path)))


def feeds_anatomy(first: ModelInfo) -> bool:
    """Whether a model takes and gives what the anatomy network needs."""
    model = first.description
    takes_ct = [source.scale for source in model.sources] == [IntensityScale.CT_FULL]
    return takes_ct and all(model.scales.get(contrast) is IntensityScale.MR_MEDIAN for contrast in CONTRASTS)


def require_feeds_anatomy(first: ModelInfo) -> None:
    if not feeds_anatomy(first):
        raise MRSynthError(f"An anatomy model follows one that makes T2, T1 and FLAIR from CT. {first.name} does not.")


def no_labels(first: ModelInfo) -> MRSynthError:
    return MRSynthError(f"Labels need the bundled CT model, or an anatomy model that was trained for {first.name}.")
