"""The verb `evaluate`: score one synthetic volume against an acquired one."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import SimpleITK as sitk

from mrsynth.calibration import calibrate
from mrsynth.core.errors import MRSynthError, WrongType
from mrsynth.core.notices import Notice, allowed_codes
from mrsynth.core.progress import Progress, part, silent
from mrsynth.evaluation.case.alignment import AlignmentKind, CaseSettings, MaskSpace, align_case
from mrsynth.evaluation.case.reference import Reference
from mrsynth.evaluation.case.score import CaseScores
from mrsynth.evaluation.case.synthetic import SyntheticImage, contrast_of
from mrsynth.evaluation.metrics.scales import scale_for
from mrsynth.evaluation.reports.case import case_page, notebook_view
from mrsynth.evaluation.reports.tables import case_csv, check_endings
from mrsynth.outputs import Outputs, PathName, as_path
from mrsynth.outputs.atomic import write_text
from mrsynth.registration.register import read_transform
from mrsynth.registration.resampling import same_grid
from mrsynth.reporting.tables import write_csv
from mrsynth.synthesis.outcome import Outcome
from mrsynth.synthesis.result import Syntheses, Synthesis
from mrsynth.volumes.files import Source, as_mask, check_format, check_scans, read_scan, write_volume
from mrsynth.volumes.provenance import UNKNOWN, mark_synthetic, provenance_of

if TYPE_CHECKING:
    from mrsynth.synthesis.synthesizer import Synthesizer

WINDOWED = Notice(
    "windowed-scan", "The acquired CT was saved with a window, so the figures are not in Hounsfield units."
)


class Evaluation(CaseScores):
    """What `evaluate` returns. In a notebook it shows as a picture and a table."""

    source: sitk.Image | None = None

    def _repr_html_(self) -> str:
        return notebook_view(self, self.source)


def evaluate(
    synthetic: Source | Synthesis | Syntheses | list[Outcome],
    acquired: Source,
    *,
    source: Source | None = None,
    series: str | None = None,
    source_series: str | None = None,
    alignment: AlignmentKind = "auto",
    transform: PathName | sitk.Transform | None = None,
    brain: bool = False,
    masks: Mapping[str, Source] | None = None,
    mask_space: MaskSpace | None = None,
    report: PathName | None = None,
    csv: PathName | None = None,
    difference: PathName | None = None,
    allow: str | Iterable[str] = (),
    force: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Evaluation:
    """Score a synthetic volume against an acquired one, over the head, the brain and any masks.

    Each volume is a file, a DICOM folder or a SimpleITK image.

    Args:
        synthetic: The image to score, or what `synthesize` returned for it. The figures are taken on its grid.
        acquired: The real scan of the same head and contrast.
        source: What `synthetic` was made from, if it does not bring that along. Registration then aims at this, so
            that the model's faults cannot steer it, and can tell whether the scans are one person's.
        series: The number or UID of the DICOM series in `acquired`.
        source_series: The same for `source`.
        alignment: "auto" is rigid, unless the scans share a grid and lie within 5 mm of each other.
        transform: A transform, or its file, from synthetic to acquired points. It takes the place of `alignment`.
        brain: Register by the brain alone.
        masks: Further regions by name.
        mask_space: The scan that the masks were drawn on. By default that is the acquired one for a mask on its grid,
            and for any other the source, where the synthetic image lies too.
        report: An HTML file to write.
        csv: A CSV file to write the figures to.
        difference: A volume file to write synthetic minus acquired to.
        allow: The codes of checks to go on past. Each leaves a warning.
        force: Allow them all.
        overwrite: Replace files that exist.
        progress: Hears how far the work is.
    """
    if not isinstance(masks := {} if masks is None else masks, Mapping):
        raise WrongType("masks", masks, "a dictionary from names to masks")
    given = _only(synthetic)
    if isinstance(given, Synthesis):
        given, source = given.image, given.source if source is None else source
    settings = CaseSettings(alignment, brain, mask_space, allowed_codes(allow, force))
    check_endings(report=report, csv=csv)
    wanted = [(report, "report"), (csv, "table"), (difference, "difference map")]
    outputs = Outputs(wanted, inputs=[given, acquired, source, transform, *masks.values()], overwrite=overwrite)
    progress(0, "Reading")
    if transform is not None:
        moved = transform if isinstance(transform, sitk.Transform) else read_transform(as_path(transform, "transform"))
        settings = replace(settings, alignment=moved)
    made = read_scan(given, name="synthetic")
    real = read_scan(acquired, series, contrast_of(made.image), name="acquired")
    scans = {"the synthetic image": made, "the acquired scan": real}
    if source is not None:
        scans["the source"] = read_scan(source, source_series, name="source")
    origin = scans["the source"].image if source is not None else None
    if difference:
        check_format(Path(difference), made.image)
    regions = {str(name): as_mask(mask, name="masks") for name, mask in masks.items()}
    scoring = part(progress, 0.1, 0.9)
    evaluation = _evaluate(made.image, real.image, origin, regions, check_scans(scans), settings, scoring)
    progress(0.9, "Writing")
    with outputs.writing() as draft:
        if difference:
            write_volume(evaluation.difference, draft(difference))
        if csv:
            write_csv(draft(csv), *case_csv(evaluation))
        if report:
            write_text(draft(report), case_page(evaluation, origin))
    return evaluation


def cycle_check(
    source: sitk.Image, synthetic: sitk.Image, reverse: "Synthesizer", progress: Progress = silent
) -> Evaluation:
    """Take `synthetic` back through the model's `reverse` generator, and score the result against its `source`.

    In the result, `synthetic` is the rebuilt source, and `acquired` the real one.
    """
    rebuilt = reverse(synthetic, force=True, progress=part(progress, 0, 0.7)).image
    # That the input was synthetic is the point here, not a warning.
    inherited = (provenance_of(synthetic) or UNKNOWN).warnings
    mark_synthetic(rebuilt, replace(provenance_of(rebuilt) or UNKNOWN, warnings=inherited))
    return evaluate(rebuilt, source, alignment="aligned", force=True, progress=part(progress, 0.7, 1))


def _only(given: Source | Synthesis | Syntheses | list[Outcome]) -> Source | Synthesis:
    """The one result among those that `synthesize` returned."""
    results: Sequence[Source | Synthesis]
    if isinstance(given, dict):
        results = list(given.values())
    elif isinstance(given, list) and all(isinstance(outcome, Outcome) for outcome in given):
        results = [path for outcome in given for path in outcome.outputs]
    else:
        return given
    if len(results) != 1:
        raise MRSynthError(f"`synthetic` holds {len(results)} results. Give the one of the acquired scan's contrast.")
    return results[0]


def _evaluate(
    image: sitk.Image,
    acquired: sitk.Image,
    source: sitk.Image | None,
    masks: Mapping[str, sitk.Image],
    notices: Iterable[Notice],
    settings: CaseSettings,
    progress: Progress,
) -> Evaluation:
    progress(0, "Finding the head and the brain")
    scan = calibrate(acquired, contrast_of(image).modality)
    synthetic, origin = SyntheticImage(image, scan.modality), None if source is None else calibrate(source)
    # As in a cohort, the source says what was scanned, so that a model gains nothing by leaving slices blank.
    grid = origin if origin and same_grid(origin.image, image) else synthetic.calibration or image
    aligning = part(progress, 0.1, 0.35)
    alignment = align_case(
        origin or grid, scan, synthetic.contrasts, settings, notices, aligning, fixed_is_synthetic=origin is None
    )
    progress(0.35, "Resampling")
    reference = Reference(scan, grid, alignment, masks, settings.mask_space)
    scale = scale_for(reference.is_ct, not scan.windowed and synthetic.in_hounsfield_units)
    scores = Evaluation(synthetic.image, reference, scale, part(progress, 0.55, 1))
    warnings = [*scores.warnings, *synthetic.warnings]
    for region, metrics in scores.figures.items():
        if not metrics.voxels:
            warnings.append(Notice("empty-region", f"The region '{region}' has no voxels that both scans cover."))
    if scan.windowed:
        warnings.append(WINDOWED)
    scores.warnings, scores.source = tuple(dict.fromkeys(warnings)), source
    return scores
