"""Synthesis into files, for one input or many."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from mrsynth.calibration import Calibration
from mrsynth.core.errors import Hint, MRSynthError, describe
from mrsynth.core.notices import Notice
from mrsynth.core.progress import Progress, part
from mrsynth.outputs import Outputs, refuse_inputs
from mrsynth.synthesis.destinations import Destination, plan
from mrsynth.synthesis.request import Request
from mrsynth.synthesis.sources import Sources
from mrsynth.volumes.files import LoadedScan
from mrsynth.volumes.formats import is_volume_file
from mrsynth.volumes.payload import files_of
from mrsynth.volumes.provenance import OutputKind, Provenance, mark_synthetic, provenance_of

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
        outputs: The path of each target's synthetic image; from `segment`, that of the label map.
        hint: If it failed, the option that would help.
        labels: The label map's path, if one was asked for.
        volumes: Its volumes in ml, as in `Segmentation`.
    """

    source: Path
    output: Path | None = None
    error: str = ""
    skipped: bool = False
    warnings: tuple[Notice, ...] = ()
    outputs: tuple[Path, ...] = ()
    hint: Hint | None = None
    labels: Path | None = None
    volumes: Mapping[str, float] = field(default_factory=dict, repr=False, hash=False)


@dataclass(frozen=True)
class _Case:
    """An input that has been read, and whose destinations may be written."""

    sources: Sources
    fingerprint: str
    destinations: list[Destination]
    outputs: Outputs
    finished: dict[Destination, Provenance]  # the results that are there already
    scans: list[Calibration]  # empty if all are


@dataclass(frozen=True)
class Batch:
    """A request, and where its results go. `synthesize` documents the fields."""

    request: Request
    output: Path | None  # None if only labels are wanted
    uncertainty: Path | None
    dicom: bool
    overwrite: bool
    labels: Path | None = None

    def run(
        self, scans: Sequence[Path | LoadedScan], progress: Progress, report: Callable[[Outcome], None], go_on: bool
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
                    cause = cause if cause.startswith(str(path)) else f"{path}: {cause}"
                    outcome = Outcome(path, error=cause, hint=getattr(error, "hint", None))
                outcomes.append(outcome)
                report(outcome)
        return outcomes

    def _plan(self, paths: list[Path], scans: Sequence[Path | LoadedScan]) -> list[list[Destination]]:
        """Each input's destinations. Whatever is wrong with all of them is refused here, before any work."""
        targets = self.request.targets
        plans = [plan(paths, targets, self.output, OutputKind.IMAGE, self.dicom)] if self.output else []
        if self.uncertainty:
            as_dicom = self.dicom and not is_volume_file(self.uncertainty)
            plans.append(plan(paths, targets, self.uncertainty, OutputKind.EXPECTED_ERROR, as_dicom))
        if self.labels:
            plans.append(plan(paths, targets[:1], self.labels, OutputKind.LABELS, dicom=False))
        if self.dicom:
            self._check_exportable()
        each = [list(chain(*own)) for own in zip(*plans, strict=True)]
        given = [scan for scan in (*scans, *(one.scan for one in self.request.further)) if isinstance(scan, Path)]
        wanted = [(one.path, one.kind) for one in chain(*each)]
        folders = [(self.output, wanted[0][1])] if self.output and self.dicom else []
        refuse_inputs(wanted + folders, chain(*map(_files_of, given)))
        # Whether what lies there is this input's finished result is known only when the input has been read.
        Outputs([(one.path, one.kind) for one in each[0]], overwrite=True)
        return each

    def _check_exportable(self) -> None:
        from mrsynth.volumes.dicom.export import check_exportable

        for model in map(self.request.model.with_target, self.request.targets):
            unit = model.target.modality.unit if model.scaled_target.in_hounsfield_units else ""
            check_exportable(Provenance(model.name, model.identity, model.target, unit=unit))

    def _read(self, scan: Path | LoadedScan, planned: list[Destination]) -> _Case:
        sources = self.request.read(scan)
        fingerprint = sources.fingerprint(self.dicom, *self.request.settings)
        destinations = [one.fitted(sources.image) for one in planned]
        depth, identity = self.request.depth(sources.image), self.request.identity
        kept = () if self.overwrite else destinations
        finished = {one: mark for one in kept if (mark := one.finished(fingerprint, identity(one.shows), depth))}
        wanted = [(one.path, one.kind) for one in destinations if one not in finished]
        outputs = Outputs(wanted, overwrite=self.overwrite)
        scans = self.request.calibrate(sources) if wanted else []
        return _Case(sources, fingerprint, destinations, outputs, finished, scans)

    def _finish(self, source: Path, case: _Case, synthesizer: "Synthesizer", progress: Progress) -> Outcome:
        written = self._write(case, synthesizer, progress) if case.scans else []
        images = tuple(one.path for one in case.destinations if one.shows is OutputKind.IMAGE)
        labels = tuple(one.path for one in case.destinations if one.shows is OutputKind.LABELS)
        marks = [*case.finished.values(), *written]
        warnings = tuple(dict.fromkeys(warning for mark in marks for warning in mark.warnings))
        return Outcome(
            source,
            (images or labels)[0],
            skipped=not written,
            warnings=warnings,
            outputs=images or labels,
            labels=labels[0] if labels else None,
            volumes=dict(volume for mark in marks for volume in mark.volumes),
        )

    def _write(self, case: _Case, synthesizer: "Synthesizer", progress: Progress) -> list[Provenance]:
        results = self.request.run(synthesizer, case.sources, case.scans, part(progress, 0, 0.9))
        progress(0.9, "Writing")
        marks = []
        with case.outputs.writing() as draft:
            for one in (one for one in case.destinations if one not in case.finished):
                image = results[one.target].outputs[one.shows]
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
