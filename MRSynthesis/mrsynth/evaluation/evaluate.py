"""The verb `evaluate`: score one synthetic volume against an acquired one."""

from collections.abc import Mapping
from pathlib import Path
from typing import TypeAlias

import SimpleITK as sitk

from mrsynth.core.errors import WrongType
from mrsynth.core.identity import require_one_person
from mrsynth.core.progress import Progress, part, silent
from mrsynth.evaluation.case.alignment import AUTO, check_alignment
from mrsynth.evaluation.case.checks import contrast_of
from mrsynth.evaluation.case.score import Evaluation, evaluate_images
from mrsynth.evaluation.reports.case import case_page
from mrsynth.evaluation.reports.destinations import CASE_SCORES, REPORT, check_ending
from mrsynth.outputs import Outputs, PathName, as_path
from mrsynth.outputs.atomic import write_text
from mrsynth.registration.register import read_transform
from mrsynth.reporting.tables import write_csv
from mrsynth.volumes.files import as_mask, check_format, read_with_person, write_volume
from mrsynth.volumes.kinds import DIFFERENCE_MAP

Volume: TypeAlias = PathName | sitk.Image


def evaluate(
    synthetic: Volume,
    acquired: Volume,
    *,
    source: Volume | None = None,
    series: str | None = None,
    alignment: str = AUTO,
    transform: PathName | sitk.Transform | None = None,
    brain: bool = False,
    masks: Mapping[str, Volume] | None = None,
    report: PathName | None = None,
    csv: PathName | None = None,
    difference: PathName | None = None,
    force: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Evaluation:
    """Score a synthetic volume against an acquired one, over the head, the brain and any masks.

    Each volume is a file, a DICOM folder or a SimpleITK image.

    Args:
        synthetic: The image to score. The figures are taken on its grid.
        acquired: The real scan of the same head and contrast.
        source: What `synthetic` was made from. Registration then aims at this, so that the model's faults cannot
            steer it, and the report shows it.
        series: The number or UID of the DICOM series in `acquired`.
        alignment: "rigid", "affine", "aligned", or "auto", which is rigid unless the scans share a grid and lie within
            5 mm of each other.
        transform: A transform, or its file, from synthetic to acquired points. It takes the place of `alignment`.
        brain: Register by the brain alone.
        masks: Further regions by name. One on the acquired scan's grid moves with that scan.
        report: An HTML file to write.
        csv: A CSV file to write the figures to.
        difference: A volume file to write synthetic minus acquired to.
        force: Score even a scan that seems to be of another contrast or another person, with a warning.
        overwrite: Replace files that are not earlier outputs of the same kind.
        progress: Hears how far the work is.
    """
    if not isinstance(masks := {} if masks is None else masks, Mapping):
        raise WrongType("masks", masks, "a dictionary from names to masks")
    check_alignment(alignment)
    check_ending(report, "report")
    check_ending(csv, "csv")
    wanted = [(report, REPORT), (csv, CASE_SCORES), (difference, DIFFERENCE_MAP)]
    outputs = Outputs(wanted, inputs=[synthetic, acquired, source, transform, *masks.values()], overwrite=overwrite)
    progress(0, "Reading")
    if transform is not None and not isinstance(transform, sitk.Transform):
        transform = read_transform(as_path(transform, "transform"))
    images = _read(synthetic, acquired, source, series, force)
    if difference:
        check_format(Path(difference), images[0])
    evaluation = evaluate_images(
        *images,
        alignment=alignment if transform is None else transform,
        brain=brain,
        masks={str(name): as_mask(mask, name="masks") for name, mask in masks.items()},
        force=force,
        progress=part(progress, 0.1, 0.9),
    )
    progress(0.9, "Writing")
    with outputs.writing() as draft:
        if difference:
            write_volume(evaluation.difference, draft(difference))
        if csv:
            write_csv(draft(csv), *evaluation.table())
        if report:
            write_text(draft(report), case_page(evaluation))
    return evaluation


def _read(
    synthetic: Volume, acquired: Volume, source: Volume | None, series: str | None, force: bool
) -> list[sitk.Image]:
    """The images in the order given. DICOM headers that name two patients are refused, unless forced."""
    scans = [(synthetic, *read_with_person(synthetic, name="synthetic"))]
    scans.append((acquired, *read_with_person(acquired, series, contrast_of(scans[0][1]), name="acquired")))
    if source is not None:
        scans.append((source, *read_with_person(source, name="source")))
    if not force:
        require_one_person({str(given): person for given, _, person in scans if person})
    return [image for _, image, _ in scans]
