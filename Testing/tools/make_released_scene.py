"""Add a release's Slicer scene to its stored files: a CT, three synthetic contrasts, and a comparison of the T2.

Run it from the root of that release's own tree, after make_released.py:

    python -m Testing.tools.make_released_scene
"""

import os
import sys
import tempfile
from pathlib import Path

import slicer

import mrsynth
from Testing.host import loading
from Testing.host.application import start
from Testing.host.user import compare, settle, synthesize
from Testing.support.models import identity_model


def main():
    with tempfile.TemporaryDirectory() as models:
        os.environ["MRSYNTH_MODELS"] = models
        identity_model(Path(models, "tiny.safetensors"), "ct", "t2+t1+flair", size=48, pixel_mm=4.8)
        host = start()
        sys.executable = host.launcher()
        host.load_module("MRSynthesis")
        panel = host.open_panel("MRSynthesis").panel
        ct, t2 = (loading.add_phantom(contrast, (8, 44, 38), (12.0, 5.0, 5.0)) for contrast in ("ct", "t2"))
        synthesize(panel, ct, "tiny-t2/all")
        compare(panel, t2, "aligned")
        settle(host)
        assert slicer.mrmlScene.WriteToMRB(
            str(Path(__file__).parents[1] / "released" / mrsynth.__version__ / "scene.mrb")
        )
        host.quit()


if __name__ == "__main__":
    main()
