"""Reports as one HTML page that loads nothing and runs nothing. No file name or patient detail goes into them."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

import SimpleITK as sitk
from PIL import Image

from mrsynth import __version__
from mrsynth.errors import MRSynthError
from mrsynth.evaluation.comparison import DIFFERENCE_RANGE, Comparison
from mrsynth.evaluation.illustrations import DIFFERENCE_COLOURS, case_pictures, line_plot, paired_plot
from mrsynth.evaluation.metrics import METHOD, METRICS
from mrsynth.tables import Table, csv_text, shown
from mrsynth.volumes.files import refuse_overwriting
from mrsynth.volumes.provenance import provenance_of

if TYPE_CHECKING:
    from mrsynth.evaluation.standings import Standings

NOTICE = "Research use only. A synthetic image shows nothing that is not in its source, and excludes nothing."
LESIONS = (
    "Spheres darker (low) or brighter (high) than brain, in one patient's source: the change in the synthetic image."
)
STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #222; max-width: 1200px; margin: 2em auto; padding: 0 1em }
.wide { overflow-x: auto }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums; white-space: nowrap }
th, td { padding: 3px 8px; border-bottom: 1px solid #ddd; text-align: left }
th { border-bottom-color: #555 }
img { display: block; max-width: 100%; margin-bottom: 2px }
svg { width: 560px; max-width: 100%; font-size: 12px }
.warning { background: #fff4d6; border-left: 4px solid #e69f00; padding: 6px 10px }
.colours { display: inline-block; width: 200px; height: 12px; border: 1px solid #999 }
"""


def check_outputs(report: str | Path | None, csv: str | Path | None, inputs: Sequence[Path]) -> None:
    """Refuse, before the work, what could replace a scan or a manifest."""
    for path, suffixes in ((report, (".html", ".htm")), (csv, (".csv",))):
        if path and (Path(path).suffix.lower() not in suffixes or Path(path).is_dir()):
            raise MRSynthError(f"Cannot write {path}: give a file name that ends in {suffixes[0]}.")
    refuse_overwriting([Path(path) for path in (report, csv) if path], inputs)


def case_page(comparison: Comparison, source: sitk.Image | None = None) -> str:
    provenance = provenance_of(comparison.synthetic)
    made_by = f"Made by the model {provenance.model} ({provenance.identity}). " if provenance else ""
    header, rows = comparison.table()
    errors = {region: comparison.slice_errors(region) for region in ("head", "brain")}
    colours = ", ".join(f"rgb{colour}" for colour in DIFFERENCE_COLOURS)
    legend = f'<span class="colours" style="background: linear-gradient(to right, {colours})"></span>'
    return _page(
        "Synthetic against acquired",
        comparison.warnings,
        _paragraph(f"{made_by}Alignment: {comparison.alignment}."),
        "<h2>Metrics</h2>",
        _table((header[:-1], [row[:-1] for row in rows])),
        _method(comparison.scale, (header, rows)),
        "<h2>Error per slice</h2>",
        line_plot(errors, "Height of the slice (mm superior)", "MAE (grey levels)"),
        "<h2>Slices</h2>",
        f"<p>Synthetic minus acquired: -{DIFFERENCE_RANGE:g} {legend} +{DIFFERENCE_RANGE:g} grey levels. "
        "The two share one window. The patient's left is on the right.</p>",
        *(_picture(picture, "One axial slice in each volume") for picture in case_pictures(comparison, source)),
    )


def cohort_page(standings: "Standings", names: bool = False) -> str:
    models = ", ".join(f"{name} ({identity})" for name, identity in standings.models.items() if identity)
    plots = [
        paired_plot(
            {model: standings.values(model, region, metric) for model in standings.models},
            f"{METRICS[metric]}, {region}",
        )
        for region in ("head", "brain")
        for metric in ("mae", "ssim")
    ]
    pictures = [
        _paragraph(f"{label}. Alignment: {patient.alignment}.") + _picture(patient.picture, label)
        for label, patient in zip(standings.labels(names), standings.patients, strict=True)
    ]
    return _page(
        "Models compared",
        standings.notes(),
        _paragraph(f"Models: {models}. The lookup table maps each source value to the other patients' median."),
        "<h2>Mean and standard deviation over patients</h2>",
        _table(standings.summary_table()),
        _method(standings.scale, standings.patient_table(names)),
        "<h2>Each patient, across the models</h2>",
        *plots,
        "<h2>Paired t-tests</h2><p>Two-sided, and not corrected for their number.</p>",
        _table(standings.test_table()),
        *(
            ["<h2>Inserted lesions</h2>", _paragraph(LESIONS), _table(standings.lesion_table())]
            if standings.lesions
            else []
        ),
        "<h2>Patients</h2>",
        _table(standings.patient_table(names, ("head", "brain"))),
        *pictures,
    )


def _page(title: str, warnings: Iterable[str], *parts: str) -> str:
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    return "\n".join(
        [
            '<!DOCTYPE html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">',
            f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
            f"<title>{title}</title><style>{STYLE}</style><h1>{title}</h1>",
            _paragraph(f"MRSynthesis {__version__}. {NOTICE}"),
            *(f'<p class="warning">{escape(warning)}</p>' for warning in warnings),
            *parts,
            "</html>\n",
        ]
    )


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _method(scale: str, figures: Table) -> str:
    link = f'<a download="metrics.csv" href="{_data("text/csv", csv_text(*figures).encode())}">Save as CSV</a>'
    return f"<p>Grey levels: {escape(scale)}. Only voxels that both scans cover count. {METHOD} {link}</p>"


def _table(table: Table) -> str:
    header, rows = table
    lines = [[f"<th>{escape(name)}</th>" for name in header]]
    lines += [[f"<td>{escape(shown(value))}</td>" for value in row] for row in rows]
    return '<div class="wide"><table>' + "\n".join(f"<tr>{''.join(line)}</tr>" for line in lines) + "</table></div>"


def _picture(picture: Image.Image, description: str) -> str:
    file = io.BytesIO()
    picture.save(file, "JPEG", quality=92, subsampling=0)
    return f'<img alt="{escape(description)}" src="{_data("image/jpeg", file.getvalue())}">'


def _data(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
