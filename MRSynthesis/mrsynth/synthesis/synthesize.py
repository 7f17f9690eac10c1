"""`synthesize`: from paths or images, to files or to images."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Literal, TypedDict, Unpack, overload

from mrsynth.core.errors import Hint, MRSynthError
from mrsynth.core.notices import allowed_codes
from mrsynth.core.progress import Progress, silent
from mrsynth.models.catalogue import DEFAULT_MODEL
from mrsynth.outputs import PathName, as_path
from mrsynth.synthesis.batch import Batch
from mrsynth.synthesis.inputs import Inputs, Listed
from mrsynth.synthesis.outcome import Outcome, Outcomes
from mrsynth.synthesis.request import ALL_TARGETS, Model, Request, chosen_targets, found_model, further_scans
from mrsynth.synthesis.result import Syntheses, Synthesis
from mrsynth.synthesis.sources import Alignment
from mrsynth.volumes.files import Source


class SharedOptions(TypedDict, total=False):
    """The keywords that `segment` takes too."""

    model: Model
    series: str | None
    device: str
    spacing: float | None
    volumes: PathName | None
    anatomy_model: str | Path | None
    names: bool
    allow: str | Iterable[str]
    force: bool
    overwrite: bool
    progress: Progress
    report: Callable[[Outcome], None]


class _Options(SharedOptions, total=False):
    """The keywords of `synthesize` that do not change what it returns."""

    further: Mapping[str, Source] | None
    further_series: Mapping[str, str] | None
    registration: Alignment
    uncertainty: PathName | bool | None
    labels: PathName | bool | None
    dicom: bool


@overload
def synthesize(
    inputs: Source | Listed, output: PathName, *, target: str | None = None, **options: Unpack[_Options]
) -> Outcomes: ...
@overload
def synthesize(
    inputs: Source, output: None = None, *, target: None = None, **options: Unpack[_Options]
) -> Synthesis: ...
@overload
def synthesize(
    inputs: Source, output: None = None, *, target: Literal["all"], **options: Unpack[_Options]
) -> Syntheses: ...
@overload
def synthesize(
    inputs: Source, output: None = None, *, target: str, **options: Unpack[_Options]
) -> Synthesis | Syntheses: ...
def synthesize(
    inputs: Source | Listed,
    output: PathName | None = None,
    *,
    model: Model = DEFAULT_MODEL,
    target: str | None = None,
    series: str | None = None,
    further: Mapping[str, Source] | None = None,
    further_series: Mapping[str, str] | None = None,
    registration: Alignment = "rigid",
    device: str = "auto",
    uncertainty: PathName | bool | None = None,
    spacing: float | None = None,
    labels: PathName | bool | None = None,
    volumes: PathName | None = None,
    anatomy_model: str | Path | None = None,
    dicom: bool = False,
    names: bool = False,
    allow: str | Iterable[str] = (),
    force: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
    report: Callable[[Outcome], None] = lambda outcome: None,
) -> Outcomes | Synthesis | Syntheses:
    """Make synthetic images from one scan, or from each of a list.

    Args:
        inputs: A volume file, DICOM, or a SimpleITK image, which raises MRSynthError if it fails. Or a batch, in which
            a failed input gives an outcome with an `error` and the rest go on: a list of paths or of (path, series)
            pairs, or a CSV file with the columns `input` and, if needed, `series`.
        output: A file for one result, or a folder. Results that are there already are skipped. A batch also keeps a
            table and a contact sheet there.
        model: A model's name, its file, its run's folder, or a `Synthesizer` that has loaded it.
        target: Which of the model's targets to make in one pass: "t1", "t1+flair" or "all".
        series: The number or UID of the series to take from DICOM that holds several.
        further: For a model with several sources, the same patient's other scans, as {"t2": path or image}.
        further_series: The series to take from those, as {"t2": "5"}.
        registration: How they are aligned to the first: "rigid", "affine", or "none" if they already are.
        device: "auto", "cpu", "cuda" or "mps".
        uncertainty: The file or folder for the expected error; without an `output`, True.
        spacing: The side in mm of the cubes that the results lie on. By default they lie on the input's grid.
        labels: The file or folder for a label map, as `segment` makes it; without an `output`, True.
        volumes: With `labels`, the CSV file for the table, which holds their volumes in ml.
        anatomy_model: The network for labels and for detail within thick slices. The bundled CT model has its own.
        dicom: Write DICOM series that belong to the input's patient and study.
        names: Show the inputs' paths on the contact sheet, which otherwise only numbers them.
        allow: The codes of checks to go on past, instead of raising `FailedCheck`. Each leaves a warning.
        force: Allow them all.
        overwrite: Replace whatever is at the outputs, and skip nothing.
        progress: Hears the share that is done, and the current step.
        report: Hears each outcome as it happens.

    Returns:
        With an `output`, `Outcomes`, a list with one `Outcome` for each input. Without one, the `Synthesis`; or, if
        `target` is "all" or names several, `Syntheses`, a dictionary of them by contrast.
    """
    given = Inputs.of(inputs, series)
    if len(given.each) > 1 and further:
        raise MRSynthError("Further scans belong to one patient. Give only one input with them.")
    if volumes and not labels:
        raise MRSynthError("Volumes are measured on a label map.", hint=Hint("labels", "make one"))
    info, loaded = found_model(model)
    targets = chosen_targets(info, target)
    request = Request(
        info,
        targets,
        loaded,
        device,
        allowed_codes(allow, force),
        spacing,
        labels=bool(labels),
        anatomy_model=anatomy_model,
        uncertainty=bool(uncertainty),
        further=further_scans(info, further or {}, further_series or {}),
        registration=registration,
    )
    extras = {"uncertainty": uncertainty, "labels": labels, "volumes": volumes}
    if output is not None:
        paths = {name: as_path(path, name) for name, path in extras.items() if path}
        batch = Batch(request, given, as_path(output, "output"), **paths, dicom=dicom, names=names, overwrite=overwrite)
        return batch.run(progress, report)
    if given.is_batch or dicom or not all(isinstance(one, bool | None) for one in extras.values()):
        raise MRSynthError("A list of inputs, `dicom`, and a path for any result each need an `output`.")
    results = request.in_memory(given.each[0], progress)
    return results if len(targets) > 1 or (target or "").strip().lower() == ALL_TARGETS else results[targets[0]]
