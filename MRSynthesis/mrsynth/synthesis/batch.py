"""A request's results as files, for one input or many."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import SimpleITK as sitk

from mrsynth import __version__
from mrsynth.core.errors import MRSynthError, describe
from mrsynth.core.progress import Progress, part
from mrsynth.outputs import Outputs, refuse_inputs
from mrsynth.synthesis.destinations import Destination, plan
from mrsynth.synthesis.inputs import Input, Inputs
from mrsynth.synthesis.outcome import Outcome, Outcomes
from mrsynth.synthesis.request import Request
from mrsynth.synthesis.sources import Sources
from mrsynth.volumes.files import LoadedScan
from mrsynth.volumes.formats import is_volume_file
from mrsynth.volumes.payload import files_of
from mrsynth.volumes.provenance import UNKNOWN, OutputKind, Provenance, mark_synthetic, provenance_of

if TYPE_CHECKING:
    from mrsynth.calibration import Calibration
    from mrsynth.synthesis.batch_table import BatchTable
    from mrsynth.synthesis.synthesizer import Synthesizer

Results = dict[Destination, sitk.Image]


@dataclass(frozen=True)
class _Case:
    """An input that has been read, and whose destinations may be written."""

    sources: Sources
    fingerprint: str
    destinations: list[Destination]
    outputs: Outputs
    finished: Results  # those that are there already
    scans: "list[Calibration]"  # empty if all are


@dataclass(frozen=True)
class Batch:
    """A request, and where its results go. `synthesize` documents the fields."""

    request: Request
    inputs: Inputs
    output: Path | None = None  # None if only labels are wanted
    uncertainty: Path | None = None
    labels: Path | None = None
    volumes: Path | None = None
    dicom: bool = False
    names: bool = False
    overwrite: bool = False

    def run(self, progress: Progress, report: Callable[[Outcome], None]) -> Outcomes:
        """Load the model once, and read each input while the last is computed."""
        inputs, outcomes = self.inputs.each, Outcomes()
        plans, table = self._plan()
        with ThreadPoolExecutor(1) as reader:
            upcoming = reader.submit(self._read, inputs[0], plans[0])
            synthesizer = self.request.load_model()
            if table and self.inputs.is_batch:
                table.expect(inputs)
            for index, given in enumerate(inputs):
                current = upcoming
                if index + 1 < len(inputs):
                    upcoming = reader.submit(self._read, inputs[index + 1], plans[index + 1])
                share = part(progress, index / len(inputs), (index + 1) / len(inputs))
                outcome, picture = self._attempt(given, current.result, synthesizer, share, draws=bool(table))
                if table:
                    table.note(given, outcome, picture)
                outcomes.append(outcome)
                report(outcome)
        if table:
            table.save()
            outcomes.table, outcomes.sheet = table.path, table.sheet
        return outcomes

    def _plan(self) -> tuple[list[list[Destination]], "BatchTable | None"]:
        """Each input's destinations, and the table. Whatever is wrong with all of them is refused before any work."""
        inputs, targets = self.inputs.each, self.request.targets
        plans = [plan(inputs, targets, self.output, OutputKind.IMAGE, self.dicom)] if self.output else []
        if self.uncertainty:
            as_dicom = self.dicom and not is_volume_file(self.uncertainty)
            plans.append(plan(inputs, targets, self.uncertainty, OutputKind.EXPECTED_ERROR, as_dicom))
        if self.labels:
            plans.append(plan(inputs, targets[:1], self.labels, OutputKind.LABELS, dicom=False))
        if self.dicom:
            self._check_exportable()
        each = [list(chain(*own)) for own in zip(*plans, strict=True)]
        given = [*(one.scan for one in inputs), *(one.scan for one in self.request.further), self.inputs.list_file]
        read = list(chain(*map(_files_of, given)))
        wanted = [(one.path, one.kind) for one in chain(*each)]
        refuse_inputs(wanted + ([(self.output, wanted[0][1])] if self.output and self.dicom else []), read)
        # Whether what lies there is this input's finished result is known only when the input has been read.
        Outputs([(one.path, one.kind) for one in each[0]], overwrite=True)
        return each, self._table(each[0][0].path, read)

    def _table(self, first_result: Path, read: list[Path]) -> "BatchTable | None":
        """In a folder it is named after what is made, so that other contrasts can go there too."""
        fills_folder = self.inputs.is_batch and first_result != (self.output or self.labels)
        if not (self.volumes or fills_folder):
            return None
        from mrsynth.synthesis.batch_table import BatchTable  # one scan alone does not pay for Pillow

        made = [*(self.request.targets if self.output else ()), *(("labels",) if self.labels else ())]
        path = self.volumes or first_result.with_name(f"batch-{'+'.join(made)}.csv")
        models = [self.request.model, self.request.anatomy if self.labels or self.request.spacing else None]
        made_by = ", ".join(
            [f"SYNTHETIC: MRSynthesis {__version__}", *(f"model {one.stem} {one.identity}" for one in models if one)]
        )
        return BatchTable(
            path, read, made_by, has_volumes=bool(self.labels), names=self.names, overwrite=self.overwrite
        )

    def _check_exportable(self) -> None:
        from mrsynth.volumes.dicom.export import check_exportable

        for model in map(self.request.model.with_target, self.request.targets):
            unit = model.target.modality.unit if model.scaled_target.in_hounsfield_units else ""
            check_exportable(Provenance(model.name, model.identity, model.target, unit=unit))

    def _read(self, given: Input, planned: list[Destination]) -> _Case:
        sources = self.request.read(given)
        fingerprint = sources.fingerprint(self.dicom, *self.request.settings)
        destinations = [one.fitted(sources.image) for one in planned]
        depth, finished = self.request.depth(sources.image), {}
        for one in () if self.overwrite else destinations:
            if (image := one.finished(fingerprint, self.request.identity(one.shows), depth)) is not None:
                finished[one] = image
        wanted = [(one.path, one.kind) for one in destinations if one not in finished]
        outputs = Outputs(wanted, overwrite=self.overwrite)
        scans = self.request.calibrate(sources) if wanted else []
        return _Case(sources, fingerprint, destinations, outputs, finished, scans)

    def _attempt(
        self, given: Input, read: Callable[[], _Case], synthesizer: "Synthesizer", progress: Progress, draws: bool
    ) -> tuple[Outcome, bytes]:
        """What becomes of one input; and, if it `draws`, its picture for the contact sheet."""
        series = given.series or ""
        try:
            case = read()
            series = (series or case.sources.series.label) if case.sources.series else ""
            results = case.finished | (self._write(case, synthesizer, progress) if case.scans else {})
            results = {one: results[one] for one in case.destinations}
            picture = self._picture(case.sources, results) if draws else b""
            return _success(given.path, series, results, skipped=not case.scans), picture
        except Exception as error:  # no fault in one case may cost the night's other cases
            if not self.inputs.is_batch:
                raise
            return _failure(given.path, series, error), b""

    def _write(self, case: _Case, synthesizer: "Synthesizer", progress: Progress) -> Results:
        made = self.request.run(synthesizer, case.sources, case.scans, part(progress, 0, 0.9))
        results = {one: made[one.target].outputs[one.shows] for one in case.destinations if one not in case.finished}
        progress(0.9, "Writing")
        with case.outputs.writing() as draft:
            for one, image in results.items():
                mark_synthetic(image, replace(provenance_of(image) or UNKNOWN, fingerprint=case.fingerprint))
                one.write(image, draft(one.path), case.sources)
        progress(1, "Done")
        return results

    def _picture(self, sources: Sources, results: Results) -> bytes:
        from mrsynth.synthesis.contact_sheet import case_picture

        first = {one.shows: image for one, image in reversed(results.items())}
        contrast = self.request.model.description.source
        return case_picture(sources.image, contrast, first.get(OutputKind.IMAGE), first.get(OutputKind.LABELS))


def _success(source: Path, series: str, results: Results, skipped: bool) -> Outcome:
    images = tuple(one.path for one in results if one.shows is OutputKind.IMAGE)
    labels = tuple(one.path for one in results if one.shows is OutputKind.LABELS)
    marks = [provenance_of(image) or UNKNOWN for image in results.values()]
    return Outcome(
        source,
        (images or labels)[0],
        skipped=skipped,
        warnings=tuple(dict.fromkeys(warning for mark in marks for warning in mark.warnings)),
        outputs=images or labels,
        labels=labels[0] if labels else None,
        volumes=dict(volume for mark in marks for volume in mark.volumes),
        series=series,
    )


def _failure(source: Path, series: str, error: Exception) -> Outcome:
    cause = describe(error)
    cause = cause if cause.startswith(str(source)) else f"{source}: {cause}"
    hint, codes = getattr(error, "hint", None), getattr(error, "codes", ())
    return Outcome(source, error=cause, hint=hint, series=series, failed_checks=codes)


def _files_of(scan: Path | LoadedScan | None) -> list[Path]:
    if not isinstance(scan, Path):
        return []
    with suppress(MRSynthError, OSError):  # reading it will say what is wrong, and fail this input alone
        return files_of(scan)
    return [scan]
