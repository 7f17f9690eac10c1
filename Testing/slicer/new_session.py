"""Run by a test, in a process of its own: a scene of release 0.2.0 is opened before the panel has ever been.

The heavy packages are blocked, as they are absent from a fresh Slicer.
"""

import sys

import slicer

from Testing.host.application import start
from Testing.host.extension import ROOT
from Testing.host.user import VIEWS, overlaid, settle, shown, table_in_view, title


def check_views(host):
    ct, result, matched, difference = shown()
    assert [node.GetName() for node in (ct, result, matched)] == ["CT", "SYNTHETIC T2 from CT", "T2 matched"]
    assert title(VIEWS[3]) == difference.GetName() == "SYNTHETIC T2 difference" and overlaid(VIEWS[0]) is matched
    assert round(float(table_in_view().GetCellText(0, 1)), 2) == 46.08
    assert result.GetParentTransformNode() is ct.GetParentTransformNode() is not None
    assert result.GetNodeReference("MRSynthesis.ExpectedError").GetImageData()
    matched.GetDisplayNode().SetWindowLevelMinMax(10, 900)
    assert result.GetDisplayNode().GetWindowLevelMax() == 900, "The shared window is lost."
    controller = host.layout_manager.controllers[VIEWS[2]]
    controller.choose("Background", result)
    assert controller.legible_title().startswith("SYNTHETIC"), "A synthetic image has a real scan's title."
    controller.choose("Background", matched)
    assert shown() == [ct, result, matched, difference]


def check_panel(host):
    panel = host.open_panel("MRSynthesis").panel
    settle(host)
    assert sys.modules["mrsynth"].__file__.startswith(str(host.module_folder))
    assert panel.synthesis.model.findData("ct-t2") >= 0 and not panel.problem.text
    assert [panel.synthesis.input.currentNode(), panel.result.selector.currentNode()] == shown(2)
    assert (panel.advanced.device.currentData, panel.compare.alignment.currentData) == ("cpu", "aligned")
    assert panel.compare.acquired.currentNode().GetName() == "T2" and panel.compare.fade.value == 30


def main():
    heavy = ["torch", "SimpleITK", "safetensors", "skimage", "scipy", "tqdm", "pydicom", "nibabel"]
    sys.modules.update(dict.fromkeys(heavy))
    host = start()
    host.load_module("MRSynthesis")
    assert slicer.mrmlScene.ReadFromMRB(str(ROOT / "Testing/released/0.2.0/scene.mrb"), True)
    check_views(host)
    check_panel(host)
    assert slicer.util.saveNode(shown()[1], str(host.folder / "saved.nrrd"))
    assert b"MRSynthesis_SYNTHETIC" in (host.folder / "saved.nrrd").read_bytes()
    assert not host.take_errors()


if __name__ == "__main__":
    main()
