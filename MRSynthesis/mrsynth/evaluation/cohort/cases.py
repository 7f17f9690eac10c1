"""The paired cases of some datasets, and the methods that are compared on them."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, count
from pathlib import Path

import SimpleITK as sitk

from mrsynth.core.contrasts import Contrast, parse_contrast
from mrsynth.core.errors import MRSynthError, describe
from mrsynth.datasets.find import find_cases, survey
from mrsynth.datasets.scans import Case
from mrsynth.evaluation.case.checks import COMMON_CONTRASTS
from mrsynth.evaluation.case.reference import labels_of
from mrsynth.evaluation.cohort.methods import Method, ResultsFolder, TrainedModel
from mrsynth.evaluation.cohort.results import BASELINE
from mrsynth.models.description import ModelInfo
from mrsynth.outputs import PathName
from mrsynth.volumes.files import as_mask
from mrsynth.volumes.formats import is_volume_file
from mrsynth.volumes.provenance import provenance_of

log = logging.getLogger(__name__)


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
    """

    def __init__(
        self,
        datasets: Sequence[Path],
        models: Sequence[PathName | ModelInfo],
        device: str = "auto",
        results: Mapping[str, Path] | None = None,
        source: str | None = None,
        target: str | None = None,
    ) -> None:
        wanted_source, wanted_target = (None if name is None else parse_contrast(name) for name in (source, target))
        trained = [TrainedModel(model, wanted_target, device) for model in models]
        if trained:
            self.sources, self.target = _direction(trained, wanted_source)
        elif results and wanted_target:
            self.sources, self.target = (wanted_source or _usual_source(datasets, wanted_target),), wanted_target
        else:
            raise MRSynthError("Give one or more models, or folders of results with the contrast they show (--target).")
        self.visits: dict[str, list[Case]] = defaultdict(list)  # by subject, with those that cannot be scored
        for case in find_cases(datasets, self.sources, self.target):
            self.visits[case.subject].append(case)
        self.cases = [case for cases in self.visits.values() for case in cases if case.has(*self.sources, self.target)]
        if not self.cases:
            sources = " and a ".join(self.sources)
            raise MRSynthError(f"No subject has both a {sources} and a {self.target} scan, so none can be scored.")
        if unpaired := len(self.visits) - len({case.subject for case in self.cases}):
            needed = " and ".join((*self.sources, self.target))
            log.warning(
                "Subjects that lack a visit with %s are not scored: %d of %d.", needed, unpaired, len(self.visits)
            )
        folders = [ResultsFolder(name, folder, self.target, self.cases) for name, folder in (results or {}).items()]
        self.methods: dict[str, Method] = {}
        methods: list[Method] = [*trained, *folders]
        for method in methods:
            names = chain([method.name], (f"{method.name} ({number})" for number in count(2)))
            self.methods[next(name for name in names if name not in (*self.methods, BASELINE))] = method

    @property
    def direction(self) -> str:
        return f"{self.sources[0].label} to {self.target.label}"

    def read(self, case: Case) -> tuple[sitk.Image, sitk.Image]:
        """The first source and the acquired target of a `case`."""
        acquired = case.scans[self.target].read()
        if provenance_of(acquired):
            raise MRSynthError(f"{case.scans[self.target].path} is synthetic. Give the acquired scan.")
        return case.scans[self.sources[0]].read(), acquired

    def masks(self, case: Case) -> tuple[dict[str, sitk.Image], list[str]]:
        """The subject's own masks by name, and a warning for each that is unusable. That need not cost the `case`."""
        masks, warnings = {}, []
        for name, scan in case.masks.items():
            try:
                mask = as_mask(scan.path) if is_volume_file(scan.path) else scan.read()
                labels_of(name, mask)
                masks[name] = mask
            except (MRSynthError, OSError) as error:
                log.warning("%s: %s", case.name, describe(error))
                warnings.append(f"The mask '{name}' could not be used.")
        return masks, warnings


def _direction(models: Sequence[TrainedModel], source: Contrast | None) -> tuple[tuple[Contrast, ...], Contrast]:
    """Every source that a model needs, the shared one first, and the target."""
    infos = [model.info for model in models]
    wanted = (source or infos[0].description.source, infos[0].target)
    if any((info.description.source, info.target) != wanted for info in infos):
        listing = ", ".join(f"{model.name} is {model.info.direction}" for model in models)
        raise MRSynthError(f"Give models of one direction{f', from {source.label}' if source else ''}: {listing}.")
    return tuple(dict.fromkeys(name for info in infos for name in info.description.source_contrasts)), infos[0].target


def _usual_source(datasets: Sequence[Path], target: Contrast) -> Contrast:
    for source in (contrast for contrast in COMMON_CONTRASTS if contrast != target):
        if any(case.has(source, target) for case in survey(datasets, source, target).cases):
            return source
    raise MRSynthError(
        f"No subject has a {target} scan and a CT, T1, T2 or FLAIR beside it. Name the images' source with --source."
    )
