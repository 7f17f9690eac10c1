import numpy as np
import pytest
import SimpleITK as sitk

from mrsynth.calibration import calibrate
from mrsynth.core.errors import MRSynthError
from mrsynth.evaluation.lesion_test import lesion_test
from mrsynth.evaluation.lesion_test.inventions import invented_areas_mm2, inventions_text
from mrsynth.synthesis.synthesizer import Synthesizer
from Testing.support.models import identity_model, phantom_image, with_voxels

FINE = {"shape": (5, 230, 190), "spacing": (5.0, 0.9, 0.9)}


def test_it_reads_back_what_an_identity_model_keeps(tmp_path):
    model = identity_model(tmp_path / "identity.safetensors", pixel_mm=0.9)

    figures = lesion_test(Synthesizer(model, "cpu"), phantom_image(**FINE))

    brain_hu = 32  # between the phantom's white and grey; voxels at a sphere's edge are only partly filled
    assert figures.contrast["low", 20] == pytest.approx(-12 / brain_hu * 100, rel=0.15)
    assert figures.contrast["high", 20] == pytest.approx(35 / brain_hu * 100, rel=0.15)
    assert figures.findings["infarct of a hemisphere"] == pytest.approx(-9 / brain_hu * 100, rel=0.15)
    clots = [figures.findings[f"clot of {hu} HU in oedema, 26 mm"] for hu in (50, 60)]
    assert clots[1] - clots[0] == pytest.approx(10 / brain_hu * 100, rel=0.15)
    assert figures.far_change == pytest.approx(0, abs=0.01)


def test_it_is_refused_for_a_synthetic_ct(tmp_path):
    model = identity_model(tmp_path / "dose.safetensors", "t1", "ct", target_scale="ct-hu")

    with pytest.raises(MRSynthError, match="for synthetic MR"):
        lesion_test(Synthesizer(model, "cpu"), phantom_image("t1"))


@pytest.mark.parametrize("gain", [0.3, 1.9])
def test_a_finding_is_invented_only_if_the_acquired_scan_lacks_it(gain):
    flair = phantom_image("flair", **FINE)
    healthy = sitk.GetArrayFromImage(flair).astype(np.float32)
    sick = healthy.copy()
    sick[2, 148:162, 60:74] *= gain
    shaded = np.roll(sick, 2, axis=1) * np.linspace(0.8, 1.2, sick.shape[2])

    def area(synthetic, acquired):
        return invented_areas_mm2(with_voxels(flair, 2 * synthetic), calibrate(with_voxels(flair, acquired)))

    assert [one for one in area(sick, healthy) if one] == pytest.approx([196 * 0.81], rel=0.15)
    assert set(area(sick, shaded)) == set(area(healthy, sick)) == {0}


def test_inventions_are_counted_by_scan_and_by_slice():
    text = inventions_text([[0, 150.0, 0, 0], [0] * 6])

    assert "1 of 2 real scans (50 %)" in text
    assert "10 % of their slices" in text
    assert "slices" not in inventions_text([[0], [150.0]])
