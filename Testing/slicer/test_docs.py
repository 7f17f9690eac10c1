"""The scripts in docs/slicer.md run, on drawn heads that bear the sample data's names."""

import re
from contextlib import suppress
from pathlib import Path

import SimpleITK as sitk
import slicer

from mrsynth.core.errors import MRSynthError
from Testing.host import loading
from Testing.host.extension import ROOT
from Testing.support.models import phantom_image

SCRIPTS = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "slicer.md").read_text(encoding="utf-8"), re.DOTALL)


def test_the_scripts_run(host, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shape, spacing = (12, 96, 84), (10.0, 2.4, 2.4)
    for name, contrast in ("CTBrain", "ct"), ("MRBrainT1", "t1"), ("MRBrainT2", "t2"):
        loading.add_phantom(contrast, shape, spacing).SetName(name)
    Path("subjects/one").mkdir(parents=True)
    sitk.WriteImage(phantom_image("ct", shape, spacing), "subjects/one/ct.nii.gz")
    names = {"slicer": slicer}
    for script in SCRIPTS:
        exec(script, names)
    assert len(list(Path("series").glob("*.dcm"))) == 12 and len(list(Path("results").rglob("*.nii.gz"))) == 1
    assert host.application.exit_code == 0


def test_the_batch_script_ends_slicer_after_an_error(host, tmp_path, monkeypatch):
    """Slicer outlives an exception in a script, with no window to close."""
    monkeypatch.chdir(tmp_path)  # which has no subjects
    monkeypatch.setattr(host.application, "exit_code", None)
    with suppress(MRSynthError):
        exec(next(script for script in SCRIPTS if "synthesize_files" in script), {"slicer": slicer})
    assert host.application.exit_code == 1
