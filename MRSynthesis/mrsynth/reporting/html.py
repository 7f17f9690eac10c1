"""The parts of every report: one HTML page that loads nothing. Needs only the standard library."""

import base64
import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape

from mrsynth import __version__
from mrsynth.core.notices import CAUTION
from mrsynth.reporting.tables import Table, csv_text, shown

STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #222; max-width: 1200px; margin: 1.5em auto; padding: 0 1em }
h1 { margin-bottom: 0.2em }
h2 { margin-top: 1.6em }
.wide { overflow-x: auto; margin: 0.8em 0 }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; white-space: nowrap }
th, td { padding: 3px 20px 3px 0; border-bottom: 1px solid #ddd; text-align: left; vertical-align: top }
th { border-bottom-color: #555 }
.facts td { white-space: normal; overflow-wrap: anywhere }
.facts td:first-child { white-space: nowrap; font-weight: 600 }
figure { display: inline-block; margin: 0 0 1em; vertical-align: top; max-width: 100% }
figure img { width: 570px; margin-right: 1em }
figcaption { font-weight: 600 }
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


@dataclass(frozen=True)
class Plane:
    """The pictures of one plane, as JPEG files in memory."""

    name: str
    pictures: list[bytes]
    first: int  # the one to show first


def page(title: str, warnings: Iterable[str], *parts: str, refresh_seconds: int = 0) -> str:
    """A whole page. The `title` and the `warnings` are text, and the `parts` are HTML.

    With `refresh_seconds`, a browser keeps loading it again.
    """
    digest = base64.b64encode(hashlib.sha256(SCRIPT.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    lines = [
        '<!DOCTYPE html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        f'<meta http-equiv="refresh" content="{refresh_seconds}">' if refresh_seconds else "",
        f"<title>{escape(title)}</title><style>{STYLE}</style><h1>{escape(title)}</h1>",
        cautions(warnings),
        *parts,
        paragraph(f"Made by MRSynthesis {__version__}."),
        f"<script>{SCRIPT}</script></html>\n",
    ]
    return "\n".join(lines).encode(errors="replace").decode()  # a file's name need not be valid Unicode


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


def link(text: str, address: str) -> str:
    return f'<p><a href="{escape(address)}">{escape(text)}</a></p>'


def figure(caption: str, content: str) -> str:
    """A picture or a plot, which is HTML, below its `caption`."""
    return f"<figure><figcaption>{escape(caption)}</figcaption>{content}</figure>"


def table(content: Table) -> str:
    """Without a header, the table is taken for a list of facts, whose lines may wrap."""
    header, rows = content
    lines = [[f"<th>{escape(name)}</th>" for name in header]] if header else []
    lines += [[f"<td>{escape(shown(value))}</td>" for value in row] for row in rows]
    body = "\n".join(f"<tr>{''.join(line)}</tr>" for line in lines)
    return f'<div class="{"wide" if header else "facts"}"><table>{body}</table></div>'


def download(name: str, content: Table, text: str = "Save as CSV") -> str:
    """A link with this `text`, which saves a table as the CSV file `name`."""
    address = _address("text/csv", csv_text(*content).encode())
    return f'<p><a download="{escape(name)}" href="{address}">{escape(text)}</a></p>'


def picture(file: bytes, description: str, hidden: bool = False) -> str:
    """A PNG or JPEG `file`, held in the page."""
    address = _address("image/png" if file.startswith(b"\x89PNG") else "image/jpeg", file)
    return f'<img alt="{escape(description)}" {"hidden " if hidden else ""}src="{address}">'


def still(plane: Plane) -> str:
    """The main picture of a `plane`, for where no script runs."""
    return picture(plane.pictures[plane.first], f"{plane.name} slice")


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
    text = "The patient's left is on the right."
    if any(len(plane.pictures) > 1 for plane in planes):
        text += " To go through the slices, drag a slider, or click a picture and use the wheel or the arrow keys."
    return text


def _address(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
