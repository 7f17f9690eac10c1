"""`segment`: from head CT to a label map and its volumes."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, overload

from mrsynth.core.errors import MRSynthError
from mrsynth.core.notices import allowed_codes
from mrsynth.core.progress import Progress, silent
from mrsynth.models.catalogue import DEFAULT_MODEL
from mrsynth.outputs import PathName, as_path
from mrsynth.synthesis.batch import Batch, Outcome
from mrsynth.synthesis.request import Request, as_scan, is_list
from mrsynth.synthesis.result import Segmentation
from mrsynth.synthesis.synthesize import Model, distinct_paths, found_model, in_memory
from mrsynth.synthesis.volume_table import VolumeTable
from mrsynth.volumes.files import Source
from mrsynth.volumes.provenance import OutputKind


@overload
def segment(inputs: Source | Iterable[PathName], output: PathName, **options: Any) -> list[Outcome]: ...
@overload
def segment(inputs: Source, output: None = None, **options: Any) -> Segmentation: ...
def segment(  # type: ignore[misc]
    inputs: Source | Iterable[PathName],
    output: PathName | None = None,
    *,
    volumes: PathName | None = None,
    spacing: float | None = None,
    series: str | None = None,
    model: Model = DEFAULT_MODEL,
    anatomy_model: str | Path | None = None,
    device: str = "auto",
    allow: str | Iterable[str] = (),
    force: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
    report: Callable[[Outcome], None] = lambda outcome: None,
) -> list[Outcome] | Segmentation:
    """Label what lies inside the skull of one head CT, or of each of a list, in FreeSurfer's numbers.

    Args:
        inputs: A volume file, DICOM, or a SimpleITK image; or a list of paths.
        output: A file for one label map, or a folder. Those that are there already are skipped.
        volumes: A CSV file for the volumes in ml, with a row for each input.
        spacing: The side in mm of the cubes that the labels lie on. By default they lie on the input's grid.
        model: The CT model whose images the anatomy model takes.

    The other arguments are those of `synthesize`.

    Returns:
        With an `output`, a list with one `Outcome` for each input. Without one, the `Segmentation`.
    """
    many = is_list(inputs)
    scans = distinct_paths(inputs) if many else [as_scan(inputs, "inputs")]
    info, loaded = found_model(model)
    request = Request(
        model=info,
        targets=(info.target,),
        series=series,
        further=[],
        registration="rigid",
        device=device,
        uncertainty=False,
        allow=allowed_codes(allow, force),
        loaded=loaded,
        spacing=spacing,
        labels=True,
        anatomy_model=anatomy_model,
    )
    if output is None:
        if many or volumes is not None:
            raise MRSynthError("A list of inputs, and `volumes`, each need an `output`.")
        return Segmentation(in_memory(request, scans[0], progress)[info.target].outputs[OutputKind.LABELS])
    labels = as_path(output, "output")
    table = None if volumes is None else VolumeTable(as_path(volumes, "volumes"), scans, overwrite)
    outcomes = Batch(request, None, None, False, overwrite, labels).run(scans, progress, report, go_on=many)
    if table:
        table.write(outcomes)
    return outcomes
