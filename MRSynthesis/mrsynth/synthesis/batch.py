"""Synthesis into files, for one input or many."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import SimpleITK as sitk

from mrsynth.calibration import Calibration
from mrsynth.core.errors import MRSynthError, describe
from mrsynth.core.progress import Progress, part
from mrsynth.outputs import Outputs, refuse_inputs
from mrsynth.synthesis.destinations import EXPECTED_ERROR, IMAGE, Destination, plan
from mrsynth.synthesis.request import Request
from mrsynth.synthesis.sources import Sources
from mrsynth.volumes.formats import is_volume_file
from mrsynth.volumes.payload import files_of
from mrsynth.volumes.provenance import Provenance, mark_synthetic, provenance_of

if TYPE_CHECKING:
    from mrsynth.synthesis.synthesizer import Synthesizer

IMAGE_IN_MEMORY = Path("image")  # stands for the path of an input that has none


@dataclass(frozen=True)
class Outcome:
    """What became of one input.

    Attributes:
        source: The input's path.
        output: The synthetic image's path, or the first target's; None if the input failed.
        error: Why it failed.
        skipped: The result was there already.
        warnings: What the user should know about the result.
        outputs: The path of each target's synthetic image.
    """

    source: Path
    output: Path | None = None
    error: str = ""
    skipped: bool = False
    warnings: tuple[str, ...] = ()
    outputs: tuple[Path, ...] = ()


@dataclass(frozen=True)
class _Case:
    """An input that has been read, and whose destinations may be written."""

    sources: Sources
    fingerprint: str
    destinations: list[Destination]
    outputs: Outputs
    finished: list[Provenance]  # the marks of its results, if all of them are there already
    scans: list[Calibration]  # empty if they are


@dataclass(frozen=True)
class Batch:
    """A request, and where its results go. `synthesize` documents the fields."""

    request: Request
    output: Path
    uncertainty: Path | None
    dicom: bool
    overwrite: bool

    def run(
        self, scans: Sequence[Path | sitk.Image], progress: Progress, report: Callable[[Outcome], None], go_on: bool
    ) -> list[Outcome]:
        """Load the model once, and read each input while the last is computed. `go_on` survives a failed input."""
        paths = [scan if isinstance(scan, Path) else IMAGE_IN_MEMORY for scan in scans]
        plans, outcomes = self._plan(paths, scans), []
        with ThreadPoolExecutor(1) as reader:
            upcoming = reader.submit(self._read, scans[0], plans[0])
            synthesizer = self.request.load_model()
            for index, path in enumerate(paths):
                current = upcoming
                if index + 1 < len(scans):
                    upcoming = reader.submit(self._read, scans[index + 1], plans[index + 1])
                share = part(progress, index / len(scans), (index + 1) / len(scans))
                try:
                    outcome = self._finish(path, current.result(), synthesizer, share)
                except Exception as error:  # no fault in one case may cost the night's other cases
                    if not go_on:
                        raise
                    cause = describe(error)
                    outcome = Outcome(path, error=cause if cause.startswith(str(path)) else f"{path}: {cause}")
                outcomes.append(outcome)
                report(outcome)
        return outcomes

    def _plan(self, paths: list[Path], scans: Sequence[Path | sitk.Image]) -> list[list[Destination]]:
        """Each input's destinations. Whatever is wrong with all of them is refused here, before any work."""
        targets = self.request.targets
        plans = [plan(paths, targets, self.output, IMAGE, self.dicom)]
        if self.uncertainty:
            as_dicom = self.dicom and not is_volume_file(self.uncertainty)
            plans.append(plan(paths, targets, self.uncertainty, EXPECTED_ERROR, as_dicom))
        if self.dicom:
            self._check_exportable()
        each = [list(chain(*own)) for own in zip(*plans, strict=True)]
        given = [scan for scan in (*scans, *(one.scan for one in self.request.further)) if isinstance(scan, Path)]
        wanted = [(one.path, one.kind()) for one in chain(*each)]
        refuse_inputs(wanted + [(self.output, wanted[0][1])] * self.dicom, chain(*map(_files_of, given)))
        # Who may replace a result in a folder depends on the input, so only a named file's owner is known now.
        Outputs([(one.path, one.kind()) for one in each[0]], overwrite=True)
        Outputs([(one.path, one.kind()) for one in each[0] if one.named], overwrite=self.overwrite)
        return each

    def _check_exportable(self) -> None:
        from mrsynth.volumes.dicom.export import check_exportable

        for model in map(self.request.model.with_target, self.request.targets):
            unit = model.target.modality.unit if model.scaled_target.in_hounsfield_units else ""
            check_exportable(Provenance(model.name, model.identity, model.target, unit=unit))

    def _read(self, scan: Path | sitk.Image, planned: list[Destination]) -> _Case:
        sources = self.request.read(scan)
        fingerprint = sources.fingerprint(self.dicom, self.request.registration)
        destinations = [one.fitted(sources.image) for one in planned]
        marks = [
            None if self.overwrite else one.finished(fingerprint, self.request.model.identity, sources.image.GetDepth())
            for one in destinations
        ]
        finished = list(filter(None, marks)) if all(marks) else []
        wanted = [] if finished else [(one.path, one.kind(fingerprint)) for one in destinations]
        outputs = Outputs(wanted, overwrite=self.overwrite)
        scans = [] if finished else self.request.calibrate(sources)
        return _Case(sources, fingerprint, destinations, outputs, finished, scans)

    def _finish(self, source: Path, case: _Case, synthesizer: "Synthesizer", progress: Progress) -> Outcome:
        marks = case.finished or self._write(case, synthesizer, progress)
        images = tuple(one.path for one in case.destinations if one.shows == IMAGE)
        warnings = tuple(dict.fromkeys(warning for mark in marks for warning in mark.warnings))
        return Outcome(source, images[0], skipped=bool(case.finished), warnings=warnings, outputs=images)

    def _write(self, case: _Case, synthesizer: "Synthesizer", progress: Progress) -> list[Provenance]:
        results = self.request.run(synthesizer, case.scans, part(progress, 0, 0.9))
        progress(0.9, "Writing")
        marks = []
        with case.outputs.writing() as draft:
            for one in case.destinations:
                result = results[one.target]
                image = result.image if one.shows == IMAGE else result.expected_error
                assert image is not None
                mark = provenance_of(image)
                assert mark is not None
                marks.append(replace(mark, fingerprint=case.fingerprint))
                mark_synthetic(image, marks[-1])
                one.write(image, draft(one.path), case.sources)
        progress(1, "Done")
        return marks


def _files_of(path: Path) -> list[Path]:
    try:
        return files_of(path)
    except (MRSynthError, OSError):  # reading it will say what is wrong, and fail this input alone
        return [path]
