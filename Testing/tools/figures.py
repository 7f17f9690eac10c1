"""Redraw the manual's pictures of a CT beside its three contrasts. Use only a CT whose terms allow pictures.

python -m Testing.tools.figures CT --slices 13 20
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from mrsynth.calibration import calibrate
from mrsynth.core.scales import CT_WINDOW_HU, MR_UNIT
from mrsynth.evaluation.lesion_test.insertions import Inserter
from mrsynth.reporting.pictures import grey, side_by_side, upright
from mrsynth.synthesis.synthesizer import Synthesizer
from mrsynth.volumes.files import read_volume

FOLDER = Path(__file__).parents[2] / "Resources" / "Screenshots"
WHITE = {"t2": 2.6 * MR_UNIT, "t1": 1.8 * MR_UNIT, "flair": 2.1 * MR_UNIT}
ERROR_WHITE = 0.8 * MR_UNIT
PANEL_WIDTH = 270


def rows(synthesizer, scan, voxels, levels, caption="CT", with_error=False):
    """For each of the axial `levels` of `voxels`, the CT and what is made of it."""
    results = synthesizer.all_targets(scan.view.restore(voxels.astype(np.float32)), uncertainty=with_error)
    volumes = [(caption, voxels, CT_WINDOW_HU)]
    volumes += [(f"SYNTHETIC {name.label}", upright(one.image), WHITE[name]) for name, one in results.items()]
    if with_error:
        volumes.append(("Expected error of the T2", upright(results["t2"].expected_error), ERROR_WHITE))
    head = scan.head.fine_mask(voxels.shape)[levels].any(axis=0)
    box = tuple(slice(max(at.min() - 12, 0), at.max() + 12) for at in np.nonzero(head))

    def panel(plane, white):
        picture = Image.fromarray(grey(plane[box], 0, white))
        size = (PANEL_WIDTH, round(PANEL_WIDTH * picture.height / picture.width))
        return np.pad(np.asarray(picture.resize(size, Image.Resampling.LANCZOS)), ((18, 0), (0, 0)))

    return [side_by_side([(name, panel(one[level], white)) for name, one, white in volumes]) for level in levels]


def with_findings(scan):
    """The scan's voxels with one kind of finding each, its name, and the slice that shows it."""
    inserter = Inserter(scan, np.random.default_rng(0))
    findings = dict(inserter.ct_findings())
    for name, inserted in (
        ("CT, subdural blood", findings["subdural blood, 4 mm"]),
        ("CT, bleeds", inserter.added(10, 35)),
        ("CT, mildly dense masses", findings["mildly dense mass, 14 mm"]),
        ("CT, metal streak", inserter.metal_streak()),
    ):
        yield inserted.voxels, name, int(inserted.core.sum(axis=(1, 2)).argmax())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ct", type=Path, help="a head CT in Hounsfield units")
    parser.add_argument("--slices", type=int, nargs="+", required=True, help="the axial ones to show, from below")
    parser.add_argument("--model", default="ct-t2")
    parser.add_argument("--output", type=Path, default=FOLDER, help="the folder for the pictures")
    options = parser.parse_args()
    synthesizer, scan = Synthesizer(options.model), calibrate(read_volume(options.ct))
    pictures = {
        "contrasts": rows(synthesizer, scan, scan.view.voxels, options.slices),
        "findings": [
            rows(synthesizer, scan, voxels, [level], name, with_error=True)[0]
            for voxels, name, level in with_findings(scan)
        ],
    }
    for name, drawn in pictures.items():
        Image.fromarray(np.vstack(drawn)).save(options.output / f"{name}.png", optimize=True)


if __name__ == "__main__":
    main()
