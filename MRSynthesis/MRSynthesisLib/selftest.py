"""What "Reload and Test" runs: a drawn head through the panel and the bundled model, with no download of data."""

from typing import Any

import numpy as np
import slicer

from mrsynth.models.catalogue import DEFAULT_MODEL
from mrsynth.testing.phantom import TISSUES, head_phantom
from MRSynthesisLib.panel.panel import Panel
from MRSynthesisLib.scene import layouts, tags, views
from MRSynthesisLib.scene.placement import matrix_of


def run(test: Any, panel: Panel) -> None:
    """`test` is a ScriptedLoadableModuleTest. The scene's other contents are left alone."""
    test.delayDisplay("Drawing a head CT")
    shape, spacing = (24, 224, 192), (6.0, 1.0, 1.0)
    hu = head_phantom("ct", shape, spacing)
    ct = slicer.util.addVolumeFromArray(hu, np.diag([-1.0, -1.0, 6.0, 1.0]), "Phantom CT")

    test.delayDisplay("Clicking Synthesize MR")
    section = panel.synthesis
    section.input.setCurrentNode(ct)
    section.output.setCurrentNode(None)
    section.select_model(DEFAULT_MODEL)
    panel.refresh()
    section.button.click()
    test.assertIsNotNone(section.activity.job, section.activity.message.text)
    result = section.activity.job.wait()  # type: ignore[union-attr]

    test.delayDisplay("Checking the result")
    test.assertTrue(result.GetName().startswith(tags.PREFIX))
    test.assertEqual(tags.provenance(result).model, DEFAULT_MODEL)  # type: ignore[union-attr]
    np.testing.assert_array_equal(matrix_of(result), matrix_of(ct))
    t2 = slicer.util.arrayFromVolume(result)
    air, fluid, white = (t2[np.abs(hu - TISSUES[name]["ct"]) < 3].mean() for name in ("air", "fluid", "white"))
    test.assertLess(air, 0.05 * white, "Air is not dark.")
    test.assertGreater(fluid, 1.3 * white, "Fluid is not brighter than white matter, as it is on T2.")
    if layouts.current() is not None:
        shown = [views.background(index) for index in (0, 1)]
        test.assertEqual(shown, [ct, result])
    test.delayDisplay("Test passed")
