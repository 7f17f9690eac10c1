"""A small picture of each input's results, and pages of them to check a batch by eye."""

import io
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from urllib.parse import quote

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from mrsynth.core.contrasts import Contrast
from mrsynth.core.structures import STRUCTURES
from mrsynth.reporting import html
from mrsynth.reporting.pictures import SOFT_TISSUE_WINDOW_HU, display_window, grey, side_by_side, stacked
from mrsynth.volumes.provenance import UNKNOWN, provenance_of

PIXELS, PIXEL_MM = 176, 1.25  # one scale for every head, so that a wrong voxel size shows
SAMPLES = 48  # along each axis, to find the head
CRANIUM_MM = 120  # below the top of the head. The middle of that part lies at about the lateral ventricles
OFF_MIDLINE_MM = 12  # a sagittal slice there shows a ventricle and a thalamus, and not the profile of the face
SHOWN_MM = 20  # of the source round the result. Further out, a name may be burnt into its pixels
CAPTION_PIXELS, LABEL_OPACITY = 14, 0.4
HELP = (
    "Each case is numbered as in the table. Beside its source are an axial, a coronal and a sagittal slice of what the "
    "model made. The patient's left is on the right, and in a sagittal slice the front is on the left."
)

_COLOURS = np.zeros((256, 3))
for _structure in STRUCTURES:
    _COLOURS[list(_structure.numbers)] = _structure.colour


@dataclass(frozen=True)
class Card:
    """One case on a page. The `picture` is a JPEG file, or empty if there is no result."""

    case: int
    status: str
    codes: Sequence[str]
    facts: Sequence[str]
    picture: bytes

    @property
    def doubts(self) -> list[str]:
        return list(self.codes) if self.status == "done" else [self.status, *self.codes]


def case_picture(source: sitk.Image, contrast: Contrast, image: sitk.Image | None, labels: sitk.Image | None) -> bytes:
    """A JPEG file with a row for the synthetic `image`, and one for the `labels` over the `source`."""
    result = labels if image is None else image
    assert result is not None
    planes, air = _planes(source, result), float(sitk.GetArrayViewFromImage(result).min())
    scan = _windowed(source, planes, display_window(sitk.GetArrayViewFromImage(source), contrast.is_ct))
    for pixels, values in zip(scan, _slices(result, planes, sitk.sitkNearestNeighbor, air), strict=True):
        near = ndimage.maximum_filter(values > air, 2 * round(SHOWN_MM / PIXEL_MM) + 1)
        pixels[~ndimage.binary_fill_holes(near)] = 0
    rows = []
    if image is not None:
        mark, voxels = provenance_of(image) or UNKNOWN, sitk.GetArrayViewFromImage(image)
        window = SOFT_TISSUE_WINDOW_HU if mark.unit else display_window(voxels, False)
        rows.append((f"SYNTHETIC {mark.label}", _windowed(image, planes, window)))
    if labels is not None:
        numbers = _slices(labels, planes, sitk.sitkNearestNeighbor, 0).astype(np.uint8)
        tinted = scan + LABEL_OPACITY * (numbers > 0)[..., None] * (_COLOURS[numbers] - scan)
        rows.append(("SYNTHETIC labels", tinted.astype(np.uint8)))
    strips, above = [], ((CAPTION_PIXELS, 0), (0, 0), (0, 0))
    for beside, (caption, slices) in zip(scan, rows, strict=False):
        panels = [(contrast.label, beside), *((caption, pixels) for pixels in slices)]
        strips.append(side_by_side([(text, np.pad(pixels, above)) for text, pixels in panels]))
    stacked(strips).save(file := io.BytesIO(), "JPEG", quality=80)
    return file.getvalue()


def sheet_page(cards: Sequence[Card], next_page: str | None) -> str:
    """A page of these `cards`, after a list of those that need a second look. It links to the file `next_page`."""
    flagged = defaultdict(list)
    for card in cards:
        for reason in card.doubts:
            flagged[reason].append(str(card.case))
    counts = ", ".join(f"{count} {status}" for status, count in Counter(card.status for card in cards).items())
    return html.page(
        "Contact sheet of synthetic results",
        [],
        html.paragraph(f"Cases on this page: {counts}. {HELP}"),
        html.table(([], [[reason, ", ".join(cases)] for reason, cases in flagged.items()])),
        html.heading("Cases"),
        "".join(_figure(card) for card in cards if card.picture),
        html.link("Next page", quote(next_page, errors="surrogateescape")) if next_page else "",
    )


def _figure(card: Card) -> str:
    caption = escape(" · ".join([f"Case {card.case}", *card.facts]))
    caption += "".join(f" <mark>{escape(doubt)}</mark>" for doubt in card.doubts)
    picture = html.picture(card.picture, f"Case {card.case}")
    return f'<figure style="width: 586px">{picture}<figcaption>{caption}</figcaption></figure>'


Plane = tuple[np.ndarray, np.ndarray, np.ndarray]
"""A picture's centre, and the directions to its right and downwards, in LPS mm."""


def _planes(source: sitk.Image, result: sitk.Image) -> list[Plane]:
    """Through the middle of the cranium in the `result`. The axial one is parallel to the `source`'s slices."""
    normals = np.linalg.inv(np.reshape(source.GetDirection(), (3, 3)))
    up = normals[np.abs(normals[:, 2]).argmax()]
    up = _unit(up * np.sign(up[2]))
    left = _unit(np.array([1.0, 0, 0]) - up[0] * up)
    back = np.cross(up, left)
    steps = 1 + np.array(result.GetSize()) // SAMPLES
    sampled = sitk.GetArrayViewFromImage(result).T[:: steps[0], :: steps[1], :: steps[2]]
    is_tissue = sampled > (sampled.mean() if sampled.dtype.kind == "f" else 0)
    indices = np.argwhere(is_tissue if is_tissue.any() else ~is_tissue) * steps
    points = result.GetOrigin() + (indices * result.GetSpacing()) @ np.reshape(result.GetDirection(), (3, 3)).T
    along = points @ np.column_stack([left, back, up])
    cranium = along[along[:, 2] >= along[:, 2].max() - CRANIUM_MM]
    middle = (cranium.min(axis=0) + cranium.max(axis=0)) / 2
    centre = middle[0] * left + middle[1] * back + cranium[:, 2].mean() * up
    return [(centre, left, back), (centre, left, -up), (centre + OFF_MIDLINE_MM * left, back, -up)]


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / np.linalg.norm(vector)


def _slices(image: sitk.Image, planes: list[Plane], interpolator: int, outside: float) -> np.ndarray:
    """(plane, row, column). Only the pictures' pixels are sampled, so a huge volume takes no longer."""
    slices = []
    for centre, right, down in planes:
        corner = (centre - (right + down) * PIXEL_MM * (PIXELS - 1) / 2).tolist()
        axes = np.column_stack([right, down, np.cross(right, down)]).ravel().tolist()
        size, mm = [PIXELS, PIXELS, 1], [PIXEL_MM] * 3
        plane = sitk.Resample(image, size, sitk.Transform(), interpolator, corner, mm, axes, outside, sitk.sitkFloat32)
        slices.append(sitk.GetArrayFromImage(plane)[0])
    return np.stack(slices)


def _windowed(image: sitk.Image, planes: list[Plane], window: tuple[float, float]) -> np.ndarray:
    """(plane, row, column, RGB), as uint8."""
    return grey(_slices(image, planes, sitk.sitkLinear, window[0]), *window)[..., None].repeat(3, axis=-1)
