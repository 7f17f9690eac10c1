"""`synthesize`: from paths or images, to files or to images."""

import os
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, Unpack, overload

from mrsynth.core.errors import MRSynthError, WrongType
from mrsynth.core.notices import allowed_codes
from mrsynth.core.progress import Progress, silent
from mrsynth.models.catalogue import DEFAULT_MODEL, find_model
from mrsynth.models.description import ModelInfo
from mrsynth.outputs import PathName, as_path
from mrsynth.synthesis.batch import Batch, Outcome
from mrsynth.synthesis.request import ALL_TARGETS, Request, as_scan, chosen_targets, further_scans, is_list
from mrsynth.synthesis.result import Syntheses, Synthesis
from mrsynth.synthesis.sources import Alignment
from mrsynth.volumes.files import LoadedScan, Source
from mrsynth.volumes.formats import header_of

if TYPE_CHECKING:
    from mrsynth.synthesis.synthesizer import Synthesizer

Model: TypeAlias = "str | os.PathLike[str] | ModelInfo | Synthesizer"


class _Options(TypedDict, total=False):
    """The keywords of `synthesize` that do not change what it returns."""

    model: Model
    series: str | None
    further: Mapping[str, Source] | None
    further_series: Mapping[str, str] | None
    registration: Alignment
    device: str
    uncertainty: PathName | bool | None
    spacing: float | None
    labels: PathName | bool | None
    anatomy_model: str | Path | None
    dicom: bool
    allow: str | Iterable[str]
    force: bool
    overwrite: bool
    progress: Progress
    report: Callable[[Outcome], None]


@overload
def synthesize(
    inputs: Source | Iterable[PathName], output: PathName, *, target: str | None = None, **options: Unpack[_Options]
) -> list[Outcome]: ...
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
    inputs: Source | Iterable[PathName],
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
    anatomy_model: str | Path | None = None,
    dicom: bool = False,
    allow: str | Iterable[str] = (),
    force: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
    report: Callable[[Outcome], None] = lambda outcome: None,
) -> list[Outcome] | Synthesis | Syntheses:
    """Make synthetic images from one scan, or from each of a list.

    Args:
        inputs: A volume file, DICOM, or a SimpleITK image; or a list of paths. One input raises MRSynthError if it
            fails. In a list, a failed input gives an outcome with an `error`, and the rest go on.
        output: A file for one result, or a folder. Results that are there already are skipped.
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
        anatomy_model: The network for labels and for detail within thick slices. The bundled CT model has its own.
        dicom: Write DICOM series that belong to the input's patient and study.
        allow: The codes of checks to go on past, instead of raising `FailedCheck`. Each leaves a warning.
        force: Allow them all.
        overwrite: Replace whatever is at the outputs, and skip nothing.
        progress: Hears the share that is done, and the current step.
        report: Hears each outcome as it happens.

    Returns:
        With an `output`, a list with one `Outcome` for each input. Without one, the `Synthesis`; or, if `target` is
        "all" or names several, `Syntheses`, a dictionary of them by contrast.
    """
    many = is_list(inputs)
    scans = distinct_paths(inputs) if many else [as_scan(inputs, "inputs")]
    if len(scans) > 1 and further:
        raise MRSynthError("Further scans belong to one patient. Give only one input with them.")
    info, loaded = found_model(model)
    targets, others = chosen_targets(info, target), further_scans(info, further or {}, further_series or {})
    request = Request(
        model=info,
        targets=targets,
        series=series,
        further=others,
        registration=registration,
        device=device,
        uncertainty=bool(uncertainty),
        allow=allowed_codes(allow, force),
        loaded=loaded,
        spacing=spacing,
        labels=bool(labels),
        anatomy_model=anatomy_model,
    )
    if output is not None:
        error_path = as_path(uncertainty, "uncertainty") if uncertainty else None
        label_path = as_path(labels, "labels") if labels else None
        batch = Batch(request, as_path(output, "output"), error_path, dicom, overwrite, label_path)
        return batch.run(scans, progress, report, go_on=many)
    if many or dicom or not all(isinstance(one, bool | None) for one in (uncertainty, labels)):
        raise MRSynthError("A list of inputs, `dicom` and a path for `uncertainty` or `labels` each need an `output`.")
    results = in_memory(request, scans[0], progress)
    return results if len(targets) > 1 or (target or "").strip().lower() == ALL_TARGETS else results[targets[0]]


def found_model(model: Model) -> tuple[ModelInfo, "Synthesizer | None"]:
    if isinstance(model, str | ModelInfo):
        return find_model(model), None
    if isinstance(model, os.PathLike):
        return find_model(Path(model)), None
    if not hasattr(model, "all_targets"):  # importing its class would load torch before the first scan is read
        raise WrongType("model", model, "a name, a path or a Synthesizer")
    return model.model, model


def distinct_paths(inputs: Any) -> list[Path | LoadedScan]:
    paths = [header_of(as_path(path, f"inputs[{index}]")) for index, path in enumerate(inputs)]
    if not paths:
        raise MRSynthError("There are no inputs.")
    return list({path.absolute(): path for path in paths}.values())


def in_memory(request: Request, scan: Path | LoadedScan, progress: Progress) -> Syntheses:
    with ThreadPoolExecutor(1) as reader:
        sources = reader.submit(request.read, scan)
        scans = reader.submit(lambda: request.calibrate(sources.result()))
        return request.run(request.load_model(), sources.result(), scans.result(), progress)
