"""Synthetic MR from head CT, and one contrast from others. Research software, not a medical device.

Names load on first use, so that importing the package costs nothing and needs neither torch nor SimpleITK.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mrsynth.core.errors import MRSynthError as MRSynthError
    from mrsynth.evaluation.compare import compare as compare
    from mrsynth.evaluation.evaluate import evaluate as evaluate
    from mrsynth.models.catalogue import list_models as list_models
    from mrsynth.models.editing import edit_card as edit_card
    from mrsynth.registration.register import register as register
    from mrsynth.synthesis.demo import demo as demo
    from mrsynth.synthesis.synthesize import synthesize as synthesize
    from mrsynth.training.prepare import prepare as prepare
    from mrsynth.training.train import train as train
    from mrsynth.volumes.convert import convert as convert

__version__ = "0.3.0"

_HOMES = {
    "demo": "synthesis.demo",
    "MRSynthError": "core.errors",
    "convert": "volumes.convert",
    "compare": "evaluation.compare",
    "edit_card": "models.editing",
    "evaluate": "evaluation.evaluate",
    "list_models": "models.catalogue",
    "register": "registration.register",
    "synthesize": "synthesis.synthesize",
    "prepare": "training.prepare",
    "train": "training.train",
}
__all__ = list(_HOMES)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mrsynth' has no attribute {name!r}")
    return getattr(import_module(f"mrsynth.{_HOMES[name]}"), name)
