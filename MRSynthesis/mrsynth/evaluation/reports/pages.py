"""The parts of a report: one HTML page that loads nothing. No file name or patient detail goes into it."""

import base64
import hashlib
from collections.abc import Iterable, Sequence
from html import escape

from mrsynth import __version__
from mrsynth.core.caution import CAUTION
from mrsynth.evaluation.case.slice_pictures import Plane
from mrsynth.evaluation.metrics.image import BONE_ABOVE_HU, MI_BINS, RELATIVE_FLOOR
from mrsynth.evaluation.metrics.scales import HOUNSFIELD, Scale
from mrsynth.evaluation.metrics.similarity import WINDOW
from mrsynth.reporting.tables import Table, csv_text, shown

STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #222; max-width: 1200px; margin: 1.5em auto; padding: 0 1em }
h1 { margin-bottom: 0.2em }
h2 { margin-top: 1.6em }
.wide { overflow-x: auto; margin: 0.8em 0 }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; white-space: nowrap }
th, td { padding: 3px 20px 3px 0; border-bottom: 1px solid #ddd; text-align: left }
th { border-bottom-color: #555 }
img { max-width: 100%; vertical-align: top }
svg { width: 395px; max-width: 100%; font-size: 12px }
summary { cursor: pointer; margin: 0.5em 0 }
.caption { font-size: 13px; color: #555; margin-top: 0 }
.caution { font-weight: 600 }
.warning { background: #fff4d6; border-left: 4px solid #e69f00; padding: 6px 10px }
.colours { display: inline-block; width: 160px; height: 12px; border: 1px solid #999 }
.figures { display: flex; flex-wrap: wrap; gap: 0.5em 3em; margin: 0.8em 0 }
.figures b { display: block; font-size: 28px; line-height: 1.15 }
.plane { margin: 0 0 6px; width: fit-content }
.plane:focus-within { outline: 2px solid #0072b2 }
.plane label { display: flex; gap: 1em; font-size: 13px; padding: 2px 4px }
.plane input { flex: 1 }
@media print { .plane input { display: none } .plane, table, svg { break-inside: avoid } }
"""
# The only script that the page may run. Without it, each plane shows one slice.
SCRIPT = """
for (const plane of document.querySelectorAll(".plane:has(input)")) {
  const slider = plane.querySelector("input"), pictures = plane.querySelectorAll("img");
  const show = () => {
    pictures.forEach((picture, index) => { picture.hidden = index !== slider.valueAsNumber; });
    plane.querySelector("output").value = slider.valueAsNumber + 1;
  };
  slider.addEventListener("input", show);
  plane.addEventListener("click", () => slider.focus({ preventScroll: true }));
  plane.addEventListener("wheel", (event) => {
    if (document.activeElement !== slider) return;
    event.preventDefault();
    slider.valueAsNumber -= Math.sign(event.deltaY);
    show();
  }, { passive: false });
  show();
}
"""


def page(title: str, warnings: Iterable[str], *parts: str) -> str:
    """A whole page. The `title` and the `warnings` are text, and the `parts` are HTML."""
    digest = base64.b64encode(hashlib.sha256(SCRIPT.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    return "\n".join(
        [
            '<!DOCTYPE html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">',
            f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
            f"<title>{escape(title)}</title><style>{STYLE}</style><h1>{escape(title)}</h1>",
            cautions(warnings),
            *parts,
            paragraph(f"Made by MRSynthesis {__version__}."),
            f"<script>{SCRIPT}</script></html>\n",
        ]
    )


def cautions(warnings: Iterable[str]) -> str:
    """What is said of every synthetic image, and then these `warnings`."""
    return paragraph(CAUTION, "caution") + "".join(paragraph(warning, "warning") for warning in warnings)


def heading(text: str, level: int = 2) -> str:
    return f"<h{level}>{escape(text)}</h{level}>"


def paragraph(text: str, style: str = "") -> str:
    return f'<p class="{style}">{escape(text)}</p>' if style else f"<p>{escape(text)}</p>"


def folded(title: str, *parts: str) -> str:
    """HTML `parts` that show once the `title` is clicked."""
    return f"<details><summary>{escape(title)}</summary>{''.join(parts)}</details>"


def table(content: Table) -> str:
    header, rows = content
    lines = [[f"<th>{escape(name)}</th>" for name in header]]
    lines += [[f"<td>{escape(shown(value))}</td>" for value in row] for row in rows]
    return '<div class="wide"><table>' + "\n".join(f"<tr>{''.join(line)}</tr>" for line in lines) + "</table></div>"


def download(name: str, content: Table, text: str = "Save as CSV") -> str:
    """A link with this `text`, which saves a table as the CSV file `name`."""
    address = _address("text/csv", csv_text(*content).encode())
    return f'<p><a download="{escape(name)}" href="{address}">{escape(text)}</a></p>'


def picture(jpeg: bytes, description: str, hidden: bool = False) -> str:
    return f'<img alt="{escape(description)}" {"hidden " * hidden}src="{_address("image/jpeg", jpeg)}">'


def viewer(planes: Sequence[Plane]) -> str:
    """One picture of each plane, with a slider to reach the others."""
    parts = []
    for plane in planes:
        count, control = len(plane.pictures), ""
        if count > 1:
            slider = f'<input type="range" min="0" max="{count - 1}" value="{plane.first}">'
            control = f"<label>{plane.name}{slider}<span><output>{plane.first + 1}</output> of {count}</span></label>"
        pictures = (picture(one, f"{plane.name} slice", at != plane.first) for at, one in enumerate(plane.pictures))
        parts.append(f'<div class="plane">{"".join(pictures)}{control}</div>')
    return "\n".join(parts)


def viewer_help(planes: Sequence[Plane]) -> str:
    """How to read the `viewer` of these `planes`, as text."""
    scrolling = " To go through the slices, drag a slider, or click a picture and use the wheel or the arrow keys."
    return "The patient's left is on the right." + scrolling * any(len(plane.pictures) > 1 for plane in planes)


def method(scale: Scale) -> str:
    """How the figures on that `scale` were taken."""
    text = f"The scale is {scale.text}. Only voxels that both scans cover count."
    if scale is HOUNSFIELD:
        return paragraph(
            f"{text} MAE, PSNR and SSIM are defined as in the SynthRAD2023 challenge, over the range from "
            f"{scale.low:g} to {scale.high:g} HU. Bone is what lies above {BONE_ABOVE_HU:g} HU."
        )
    return paragraph(
        f"{text} SSIM is taken in each axial slice, in windows of {WINDOW} x {WINDOW} pixels. The relative errors "
        f"(rMAE to rPSNR) leave out voxels darker than {RELATIVE_FLOOR:g} in the acquired image, and rPSNR is not a "
        f"PSNR. MI uses {MI_BINS} bins for each image."
    )


def _address(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
