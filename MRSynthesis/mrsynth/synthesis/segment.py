"""`segment`: from head CT to a label map and its volumes."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Unpack, overload

from mrsynth.core.errors import MRSynthError
from mrsynth.core.notices import allowed_codes
from mrsynth.core.progress import Progress, silent
from mrsynth.models.catalogue import DEFAULT_MODEL
from mrsynth.outputs import PathName, as_path
from mrsynth.synthesis.batch import Batch
from mrsynth.synthesis.inputs import Inputs, Listed
from mrsynth.synthesis.outcome import Outcome, Outcomes
from mrsynth.synthesis.request import Model, Request, found_model
from mrsynth.synthesis.result import Segmentation
from mrsynth.synthesis.synthesize import SharedOptions
from mrsynth.volumes.files import Source
from mrsynth.volumes.provenance import OutputKind


@overload
def segment(inputs: Source | Listed, output: PathName, **options: Unpack[SharedOptions]) -> Outcomes: ...
@overload
def segment(inputs: Source, output: None = None, **options: Unpack[SharedOptions]) -> Segmentation: ...
def segment(
    inputs: Source | Listed,
    output: PathName | None = None,
    *,
    volumes: PathName | None = None,
    spacing: float | None = None,
    series: str | None = None,
    model: Model = DEFAULT_MODEL,
    anatomy_model: str | Path | None = None,
    device: str = "auto",
    names: bool = False,
    allow: str | Iterable[str] = (),
    force: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
    report: Callable[[Outcome], None] = lambda outcome: None,
) -> Outcomes | Segmentation:
    """Label what lies inside the skull of one head CT, or of each of a list, in FreeSurfer's numbers.

    Args:
        inputs: A volume file, DICOM, or a SimpleITK image; or a batch, as for `synthesize`.
        output: A file for one label map, or a folder. Those that are there already are skipped.
        volumes: A CSV file for the volumes in ml, with a row for each input. A batch keeps one in any case.
        spacing: The side in mm of the cubes that the labels lie on. By default they lie on the input's grid.
        model: The CT model whose images the anatomy model takes.

    The other arguments are those of `synthesize`.

    Returns:
        With an `output`, `Outcomes`, a list with one `Outcome` for each input. Without one, the `Segmentation`.
    """
    given, (info, loaded) = Inputs.of(inputs, series), found_model(model)
    codes = allowed_codes(allow, force)
    request = Request(info, (info.target,), loaded, device, codes, spacing, labels=True, anatomy_model=anatomy_model)
    if output is not None:
        labels, table = as_path(output, "output"), None if volumes is None else as_path(volumes, "volumes")
        batch = Batch(request, given, labels=labels, volumes=table, names=names, overwrite=overwrite)
        return batch.run(progress, report)
    if given.is_batch or volumes is not None:
        raise MRSynthError("A list of inputs, and `volumes`, each need an `output`.")
    return Segmentation(request.in_memory(given.each[0], progress)[info.target].outputs[OutputKind.LABELS])
