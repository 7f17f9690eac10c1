"""Score one synthetic volume against an acquired one, from files."""

from collections.abc import Mapping
from pathlib import Path

from mrsynth.atomic import write_text
from mrsynth.errors import MRSynthError
from mrsynth.evaluation.alignment import AUTO
from mrsynth.evaluation.comparison import Comparison, compare_images, contrast_doubt, contrast_of
from mrsynth.evaluation.reports import case_page, check_outputs
from mrsynth.progress import Progress, part, silent
from mrsynth.registration.files import read_transform
from mrsynth.tables import write_csv
from mrsynth.volumes.files import check_format, read_volume, refuse_overwriting, write_volume
from mrsynth.volumes.provenance import provenance_of


def evaluate(
    synthetic: str | Path,
    reference: str | Path,
    *,
    source: str | Path | None = None,
    series: str | None = None,
    alignment: str = AUTO,
    transform: str | Path | None = None,
    masks: Mapping[str, str | Path] | None = None,
    report: str | Path | None = None,
    csv: str | Path | None = None,
    difference: str | Path | None = None,
    force: bool = False,
    progress: Progress = silent,
) -> Comparison:
    """Score `synthetic` against the acquired `reference`, over the head, the brain and the named `masks`.

    `alignment` is "auto", "rigid", "affine" or "aligned"; a `transform` file takes its place. `series` chooses among
    the reference's. With the `source`, registration aims at that and the report shows it.
    """
    masks = masks or {}
    inputs = [Path(path) for path in (synthetic, reference, source, transform, *masks.values()) if path]
    check_outputs(report, csv, inputs)
    progress(0, "Reading")
    synthetic_image = read_volume(Path(synthetic))
    if difference:
        refuse_overwriting([Path(difference)], inputs)
        check_format(Path(difference), synthetic_image)
    contrast = contrast_of(synthetic_image)
    acquired = read_volume(Path(reference), series, contrast)
    mark = provenance_of(synthetic_image)
    if mark and mark.kind != "image":
        raise MRSynthError(f"{synthetic} is a map of {mark.kind}. Give the synthetic image itself.")
    if not force and provenance_of(acquired) and not mark:
        raise MRSynthError(f"{reference} is the synthetic one. Give it first, and the acquired scan second.")
    if not force and (doubt := contrast_doubt(synthetic_image, acquired)):
        raise MRSynthError(f"{doubt}\nGive a scan of the same contrast, or score this one anyway with --force.")
    source_image = read_volume(Path(source)) if source else None
    comparison = compare_images(
        synthetic_image,
        acquired,
        source_image,
        alignment=read_transform(Path(transform)) if transform else alignment,
        masks={name: read_volume(Path(path)) for name, path in masks.items()},
        progress=part(progress, 0.1, 0.95),
    )
    if difference:
        write_volume(comparison.difference, Path(difference))
    if csv:
        write_csv(Path(csv), *comparison.table())
    if report:
        write_text(Path(report), case_page(comparison, source_image))
    return comparison
