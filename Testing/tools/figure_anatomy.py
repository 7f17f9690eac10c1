"""Redraw the manual's picture of a head at 1 mm and its labels. Use only a CT whose terms allow pictures.

python -m Testing.tools.figure_anatomy CT
"""

import argparse
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from PIL import Image
from scipy import ndimage

from mrsynth.core.contrasts import CT
from mrsynth.core.scales import CT_WINDOW_HU
from mrsynth.core.structures import STRUCTURES, THALAMUS
from mrsynth.reporting.pictures import grey, side_by_side, stacked, upright
from mrsynth.synthesis.synthesizer import Synthesizer
from mrsynth.volumes.files import read_volume
from Testing.tools.figures import FOLDER, PANEL_WIDTH, WHITE

COLOURS = np.zeros((256, 3))
for structure in STRUCTURES:
    COLOURS[list(structure.numbers)] = structure.colour
OPACITY, MARGIN_MM, CAPTION_PIXELS = 0.7, 18, 18


def panel(plane, width):
    """`plane` is RGB in pixels of 1 mm, and is centred in `width` of them."""
    spare = width - plane.shape[1]
    picture = Image.fromarray(np.pad(plane, ((0, 0), (spare // 2, spare - spare // 2), (0, 0))))
    size = (PANEL_WIDTH, round(PANEL_WIDTH * len(plane) / width))
    return np.pad(np.asarray(picture.resize(size, Image.Resampling.LANCZOS)), ((CAPTION_PIXELS, 0), (0, 0), (0, 0)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ct", type=Path, help="a head CT in Hounsfield units")
    parser.add_argument("--output", type=Path, default=FOLDER / "cubes.png")
    options = parser.parse_args()
    ct = read_volume(options.ct)
    results = Synthesizer().all_targets(ct, targets=["t1", "t2"], spacing=1, labels=True)
    found = results["t1"].segmentation.labels
    labels, slices = upright(found), sitk.Resample(ct, found, sitk.Transform(), sitk.sitkNearestNeighbor, CT.air)
    greys = {"CT": grey(upright(slices), 0, CT_WINDOW_HU)}
    greys |= {
        f"SYNTHETIC {name.label}, 1 mm": grey(upright(one.image), 0, WHITE[name]) for name, one in results.items()
    }
    volumes = {caption: one[..., None].repeat(3, axis=-1) for caption, one in greys.items()}
    t1, share = volumes["SYNTHETIC T1, 1 mm"], OPACITY * (labels[..., None] > 0)
    volumes["The model's labels"] = (t1 + share * (COLOURS[labels] - t1)).astype(np.uint8)
    (skull,) = ndimage.find_objects((labels > 0).view(np.uint8))
    box = [slice(max(side.start - MARGIN_MM, 0), side.stop + MARGIN_MM) for side in skull]
    width, rows = max(side.stop - side.start for side in box), []
    for axis, index in enumerate(np.argwhere(labels == THALAMUS.numbers[0]).mean(axis=0).astype(int)):
        where = tuple(index if other == axis else side for other, side in enumerate(box))
        up = -1 if axis else 1
        rows.append(side_by_side([(caption, panel(one[where][::up], width)) for caption, one in volumes.items()]))
    stacked(rows).save(options.output, optimize=True)


if __name__ == "__main__":
    main()
