"""Redraw the pictures in Resources/Screenshots with the test host. Use only scans whose terms allow pictures.

python -m Testing.tools.screenshots --ct DICOM_FOLDER --t1 FILE --t2 FILE
"""

import argparse
from pathlib import Path

from Testing.host.application import start
from Testing.host.extension import ROOT
from Testing.host.scene import VIEW_SIZE

FOLDER = ROOT / "Resources" / "Screenshots"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ct", type=Path, required=True, help="one series of a head CT")
    parser.add_argument("--t1", type=Path, required=True, help="a T1, of a subject that no model was trained on")
    parser.add_argument("--t2", type=Path, required=True, help="the T2 of that subject")
    parser.add_argument("--output", type=Path, default=FOLDER, help="the folder for the pictures")
    options = parser.parse_args()
    host = start()

    import slicer

    from MRSynthesisLib.scene.layouts import VIEWS
    from Testing.host import drawing, loading, user

    widget = host.open_panel("MRSynthesis")
    ct = loading.load_dicom(host, options.ct)
    ct.SetName("Head CT")
    user.synthesize(
        widget.panel, ct, "ct-t2/all" if widget.panel.synthesis.model.findData("ct-t2/all") >= 0 else "ct-t2"
    )
    views = [drawing.draw_view(host, name) for name, volume in zip(VIEWS, user.shown(), strict=True) if volume]
    drawing.tile([[drawing.draw_panel(widget), drawing.tile(list(filter(None, [views[:2], views[2:]])))]]).save(
        options.output / "synthesis.png", optimize=True
    )

    slicer.mrmlScene.Clear(0)
    t1, t2 = (loading.load_file(host, path) for path in (options.t1, options.t2))
    t1.SetName("T1")
    t2.SetName("Acquired T2")
    user.synthesize(widget.panel, t1, "t1-t2")
    widget.panel.compare.box.collapsed = False
    found, size = user.compare(widget.panel, t2), (380, VIEW_SIZE)
    views = [drawing.draw_view(host, name) for name in VIEWS]
    rows = [[*views[:2], drawing.draw_table(found.table, size)], [*views[2:], drawing.draw_plot(found.plot, size)]]
    drawing.tile([[drawing.draw_panel(widget), drawing.tile(rows)]]).save(options.output / "compare.png", optimize=True)


if __name__ == "__main__":
    main()
