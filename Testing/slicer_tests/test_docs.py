"""The scripts in docs/slicer.md run, on drawn heads that bear the sample data's names."""

import re
from pathlib import Path

import SimpleITK as sitk
import slicer

from Testing.host import loading
from Testing.host.extension import ROOT
from Testing.models import phantom_image


def test_the_scripts_run(host, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, contrast in ("CTBrain", "ct"), ("MRBrainT1", "t1"), ("MRBrainT2", "t2"):
        loading.add_phantom(contrast).SetName(name)
    Path("subjects/one").mkdir(parents=True)
    sitk.WriteImage(phantom_image(), "subjects/one/ct.nii.gz")
    scripts = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "slicer.md").read_text(encoding="utf-8"), re.DOTALL)
    names = {"slicer": slicer}
    for script in scripts:
        exec(script, names)
    assert len(list(Path("series").glob("*.dcm"))) == 24 and len(list(Path("results").rglob("*.nii.gz"))) == 1
    assert host.application.exit_code == 0
