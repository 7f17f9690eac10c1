"""The paired cases of some datasets, and the methods that are compared on them."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import Any

from mrsynth.core.contrasts import Contrast, parse_contrast
from mrsynth.core.errors import Hint, MRSynthError
from mrsynth.core.notices import Notice
from mrsynth.datasets.find import require_cases, survey
from mrsynth.datasets.scans import Case
from mrsynth.datasets.splits import same_patients
from mrsynth.evaluation.case.synthetic import COMMON_CONTRASTS
from mrsynth.evaluation.cohort.methods import Method, ResultsFolder, TrainedModel
from mrsynth.evaluation.cohort.results import BASELINE
from mrsynth.models.description import ModelInfo
from mrsynth.outputs import PathName

INCLUDE_TRAINING = Hint("include_training", "count them all the same", True)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Member:
    """One patient of a cohort, under however many names the datasets have them."""

    cases: list[Case]  # those that have every scan that is needed
    visits: list[Case]  # the others too, by which a model may know the patient
    trained_on: dict[str, str]  # "train" or "validation", by the models that have seen the patient


class Cohort:
    """Methods of one direction, by distinct names, and the cases that have all the scans that they need.

    Args:
        datasets: Folders of subjects, or manifests.
        models: Names, files or runs. They share their first source and their target, and may have further sources.
        device: As for synthesis.
        results: Folders of other tools' images, by name.
        source: The contrast to which cases are aligned. Without a model or this, it is the first of CT, T1, T2 and
            FLAIR that a subject has beside the target.
        target: The contrast that is scored. It is needed without a model, and chooses among a model's targets.
        reading: How the datasets are laid out and paired, as `survey` takes it.
    """

    def __init__(
        self,
        datasets: Sequence[Path],
        models: Sequence[PathName | ModelInfo],
        device: str = "auto",
        results: Mapping[str, Path] | None = None,
        source: str | None = None,
        target: str | None = None,
        **reading: Any,
    ) -> None:
        wanted_source, wanted_target = (None if name is None else parse_contrast(name) for name in (source, target))
        trained = [TrainedModel(model, wanted_target, device) for model in models]
        if trained:
            self.sources, self.target = _direction(trained, wanted_source)
        elif results and wanted_target:
            self.sources = (wanted_source or _usual_source(datasets, wanted_target, reading),)
            self.target = wanted_target
        else:
            hint = Hint("target", "name that contrast") if results else None
            raise MRSynthError("Give a model, or folders of results and the contrast that they show.", hint=hint)
        self._visits = require_cases(survey(datasets, self.sources, self.target, **reading))
        self.cases = [case for case in self._visits if case.has(*self.sources, self.target)]
        if not self.cases:
            sources = " and a ".join(self.sources)
            raise MRSynthError(f"No subject has both a {sources} and a {self.target} scan, so none can be scored.")
        subjects, paired = (len({case.subject for case in cases}) for cases in (self._visits, self.cases))
        if paired < subjects:
            needed = " and ".join((*self.sources, self.target))
            log.warning(
                "Subjects that lack a visit with %s are not scored: %d of %d.", needed, subjects - paired, subjects
            )
        folders = [ResultsFolder(name, folder, self.target, self.cases) for name, folder in (results or {}).items()]
        self.methods: dict[str, Method] = {}
        methods: list[Method] = [*trained, *folders]
        for method in methods:
            names = chain([method.name], (f"{method.name} ({number})" for number in count(2)))
            self.methods[next(name for name in names if name not in (*self.methods, BASELINE))] = method
        self.models = {name: method for name, method in self.methods.items() if isinstance(method, TrainedModel)}

    @property
    def direction(self) -> str:
        return f"{self.sources[0].label} to {self.target.label}"

    def members(self, include_training: bool) -> tuple[list[Member], list[Notice]]:
        """The patients to score, and what to say of those that a model has seen. This reads the scans."""
        contents: dict[str, list[str]] = {case.subject: [] for case in self._visits}
        for case in self.cases:
            with suppress(MRSynthError, OSError):  # scoring the case will say what is wrong
                contents[case.subject] += (case.scans[name].content for name in (self.sources[0], self.target))
        patient_of, visits = same_patients(contents), defaultdict(list)
        for case in self._visits:
            visits[patient_of[case.subject]].append(case)
        people = []
        for some in visits.values():
            if cases := [case for case in some if case.has(*self.sources, self.target)]:
                splits = {name: model.folds_for(some)[1] for name, model in self.models.items()}
                people.append(Member(cases, some, {name: split for name, split in splits.items() if split}))
        notes = [
            Notice("training-unknown", f"The model {name} does not say which patients it was trained on.")
            for name, model in self.models.items()
            if not model.knows_its_patients
        ]
        unseen = [person for person in people if not person.trained_on]
        if not (seen := len(people) - len(unseen)):
            return people, notes
        if include_training:
            text = f"The means include patients that a model was trained on ({seen}), which flatters it."
            return people, [*notes, Notice("training-included", text)]
        if not unseen:
            raise MRSynthError("A model was trained or validated on every patient. Give others.", hint=INCLUDE_TRAINING)
        text = f"Patients that a model was trained or validated on ({seen}) are left out."
        return unseen, [*notes, Notice("training-left-out", text, hint=INCLUDE_TRAINING)]


def _direction(models: Sequence[TrainedModel], source: Contrast | None) -> tuple[tuple[Contrast, ...], Contrast]:
    """Every source that a model needs, the shared one first, and the target."""
    infos = [model.info for model in models]
    wanted = (source or infos[0].description.source, infos[0].target)
    if any((info.description.source, info.target) != wanted for info in infos):
        listing = ", ".join(f"{model.name} is {model.info.direction}" for model in models)
        raise MRSynthError(f"Give models of one direction{f', from {source.label}' if source else ''}: {listing}.")
    return tuple(dict.fromkeys(name for info in infos for name in info.description.source_contrasts)), infos[0].target


def _usual_source(datasets: Sequence[Path], target: Contrast, reading: Mapping[str, Any]) -> Contrast:
    for source in (contrast for contrast in COMMON_CONTRASTS if contrast != target):
        if any(case.has(source, target) for case in survey(datasets, source, target, **reading).cases):
            return source
    text = f"No subject has a {target} scan and a CT, T1, T2 or FLAIR beside it."
    raise MRSynthError(text, hint=Hint("source", "name the images' source"))
