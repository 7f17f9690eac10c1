"""Synthetic MR from head CT, and one contrast from others. Research software, not a medical device.

Names load on first use, so that importing the package costs nothing and needs neither torch nor SimpleITK.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mrsynth.core.errors import MRSynthError as MRSynthError
    from mrsynth.core.notices import FailedCheck as FailedCheck
    from mrsynth.core.notices import Notice as Notice
    from mrsynth.datasets.pairing import Pairing as Pairing
    from mrsynth.evaluation.compare import CohortEvaluation as CohortEvaluation
    from mrsynth.evaluation.compare import compare as compare
    from mrsynth.evaluation.evaluate import Evaluation as Evaluation
    from mrsynth.evaluation.evaluate import evaluate as evaluate
    from mrsynth.evaluation.metrics.image import Metrics as Metrics
    from mrsynth.models.catalogue import list_models as list_models
    from mrsynth.models.description import ModelInfo as ModelInfo
    from mrsynth.models.editing import edit_card as edit_card
    from mrsynth.models.editing import share_model as share_model
    from mrsynth.registration.register import RegisteredTransform as RegisteredTransform
    from mrsynth.registration.register import register as register
    from mrsynth.synthesis.demo import demo as demo
    from mrsynth.synthesis.outcome import Outcome as Outcome
    from mrsynth.synthesis.outcome import Outcomes as Outcomes
    from mrsynth.synthesis.result import Segmentation as Segmentation
    from mrsynth.synthesis.result import Syntheses as Syntheses
    from mrsynth.synthesis.result import Synthesis as Synthesis
    from mrsynth.synthesis.segment import segment as segment
    from mrsynth.synthesis.synthesize import synthesize as synthesize
    from mrsynth.synthesis.synthesizer import Synthesizer as Synthesizer
    from mrsynth.training.prepare import prepare as prepare
    from mrsynth.training.train import train as train
    from mrsynth.volumes.convert import convert as convert
    from mrsynth.volumes.files import read_volume as read_volume
    from mrsynth.volumes.files import write_volume as write_volume
    from mrsynth.volumes.provenance import OutputKind as OutputKind

__version__ = "0.4.0"

_HOMES = {
    "MRSynthError": "core.errors",
    "FailedCheck": "core.notices",
    "Notice": "core.notices",
    "CohortEvaluation": "evaluation.compare",
    "compare": "evaluation.compare",
    "Evaluation": "evaluation.evaluate",
    "evaluate": "evaluation.evaluate",
    "Metrics": "evaluation.metrics.image",
    "list_models": "models.catalogue",
    "ModelInfo": "models.description",
    "edit_card": "models.editing",
    "share_model": "models.editing",
    "Pairing": "datasets.pairing",
    "RegisteredTransform": "registration.register",
    "register": "registration.register",
    "Outcome": "synthesis.outcome",
    "Outcomes": "synthesis.outcome",
    "demo": "synthesis.demo",
    "segment": "synthesis.segment",
    "Segmentation": "synthesis.result",
    "Syntheses": "synthesis.result",
    "Synthesis": "synthesis.result",
    "synthesize": "synthesis.synthesize",
    "Synthesizer": "synthesis.synthesizer",
    "prepare": "training.prepare",
    "train": "training.train",
    "convert": "volumes.convert",
    "read_volume": "volumes.files",
    "write_volume": "volumes.files",
    "OutputKind": "volumes.provenance",
}
__all__ = list(_HOMES)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mrsynth' has no attribute {name!r}")
    return getattr(import_module(f"mrsynth.{_HOMES[name]}"), name)
