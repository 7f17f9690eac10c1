import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image
from scipy import ndimage

from mrsynth.calibration import calibrate
from mrsynth.cli import main
from mrsynth.core.scales import MR_UNIT
from mrsynth.evaluation.lesion_test import lesion_tests
from mrsynth.evaluation.lesion_test.insertions import Inserter
from mrsynth.models.catalogue import find_model
from mrsynth.synthesis.synthesizer import Synthesizer
from mrsynth.testing.phantom import TISSUES
from mrsynth.training.objectives.methods import build_objective
from mrsynth.training.recipe import load_recipe
from mrsynth.volumes.files import read_provenance, read_volume
from Testing.support.models import phantom_image, with_voxels
from Testing.support.training_data import random_batches

NAMES = ["ct-t2", "ct-t1", "ct-flair", "t1-t2", "t2-t1"]
FINE = {"shape": (5, 230, 190), "spacing": (5.0, 0.9, 0.9)}
voxels_of = sitk.GetArrayFromImage


@pytest.fixture(scope="module")
def ct_t2():
    return Synthesizer("ct-t2", "cpu")


@pytest.mark.parametrize("name", NAMES)
def test_tissues_come_out_in_the_targets_order_and_scale(name):
    source, target = name.split("-")
    result = voxels_of(Synthesizer(name, "cpu")(phantom_image(source, **FINE)).image)
    t2 = voxels_of(phantom_image("t2", **FINE))
    t1 = voxels_of(phantom_image("t1", **FINE))
    fluid, white = (
        np.median(result[(abs(t2 - TISSUES[tissue]["t2"]) < 30) & (abs(t1 - TISSUES[tissue]["t1"]) < 30)])
        for tissue in ("fluid", "white")
    )

    assert 0.7 * MR_UNIT < white < 1.3 * MR_UNIT
    assert fluid > 1.5 * white if target == "t2" else fluid < 0.7 * white
    assert not result[:, :5, :5].any()


@pytest.mark.parametrize("name", NAMES)
def test_the_card_states_the_limits(name):
    model = find_model(name)
    text = " ".join(text for _, text in model.description.card.sections())

    assert model.path.stat().st_size < 10e6
    for words in (
        "29 people" if name.startswith("ct") else "25 people",
        "multiple sclerosis",
        "not been validated clinically",
        "Inserted spheres",
    ):
        assert words in text
    assert ("CT was simulated" in text) == name.startswith("ct")


@pytest.fixture(scope="module")
def tests(ct_t2):
    return lesion_tests(ct_t2, phantom_image(**FINE))


FAINT_ON_T1 = pytest.mark.xfail(strict=True, reason="It is only 12 % brighter than white matter: see docs/debts.md")


@pytest.mark.parametrize(("target", "sign"), [("t2", -1), pytest.param("t1", 1, marks=FAINT_ON_T1), ("flair", 1)])
def test_a_mildly_dense_mass_goes_the_way_of_blood(tests, target, sign):
    assert sign * tests[target].findings["mildly dense mass, 14 mm"] > 15


def test_findings_have_their_looks_and_stay_local_and_a_streak_fades(tests):
    # The signs of lucent lesions and of blood.
    for target, (lucent, blood) in {"t2": (1, -1), "t1": (-1, 1), "flair": (1, 1)}.items():
        figures = tests[target]
        assert min(lucent * figures.contrast["low", mm] for mm in (10, 20)) > 20
        assert min(blood * figures.contrast["high", mm] for mm in (10, 20)) > 20
        mass = blood * figures.findings["mildly dense mass, 14 mm"]
        clots = [blood * figures.findings[f"clot of {hu} HU in oedema, 26 mm"] for hu in (50, 55, 60)]
        assert 0 < mass < clots[0] < clots[1] < clots[2] and clots[0] > 30
        assert lucent * figures.findings["infarct of a hemisphere"] > 15
        assert blood * figures.contrast["high", 5] > 15
        assert blood * figures.findings["subdural blood, 4 mm"] > 50
        assert figures.findings["air, 12 mm"] < -50
        assert figures.streak < 15
        assert figures.far_change < 2


@pytest.mark.parametrize("share", [0.05, 0.2])
def test_bone_that_interpolation_brings_in_from_the_next_slice_is_not_drawn_as_blood(ct_t2, share):
    thick = phantom_image(shape=(20, 230, 190), spacing=(8.0, 0.9, 0.9))[:, :, 14:19]
    hu = voxels_of(thick).astype(np.float32)
    ghost = ndimage.binary_fill_holes(hu[2] > 500) & (hu[2] < 60) & (hu[3] > 500)
    hu[2] += share * (hu[3] - hu[2])

    results = ct_t2.all_targets(with_voxels(thick, hu), force=True)

    assert ghost.sum() > 500
    for target in ("t1", "flair"):
        assert np.quantile(voxels_of(results[target].image)[2][ghost], 0.9) < 1.3 * MR_UNIT


def test_the_expected_error_rises_at_a_finding_and_at_a_metal_streak(ct_t2):
    scan = calibrate(phantom_image(**FINE))
    inserter = Inserter(scan, np.random.default_rng(0))

    def error(voxels):
        return voxels_of(ct_t2(with_voxels(scan.image, voxels), uncertainty=True).expected_error)

    plain = error(inserter.voxels)
    for inserted in (inserter.added(14, 35), inserter.added(14, 14), inserter.added(20, -12), inserter.metal_streak()):
        assert error(inserted.voxels)[inserted.core].mean() > 1.5 * plain[inserted.core].mean()


def test_the_default_recipe_can_fine_tune_the_ct_network():
    objective = build_objective(load_recipe(), find_model("ct-t2").description)

    losses = objective.step(random_batches(objective, side=256, slices=3))

    assert all(loss.isfinite() for loss in losses.values())


@pytest.mark.parametrize(("orientation", "pixel"), [("PIR", sitk.sitkInt16), ("RAI", sitk.sitkFloat64)])
def test_storage_order_and_pixel_type_do_not_matter(ct_t2, orientation, pixel):
    image = phantom_image(shape=(6, 211, 180), spacing=(5.0, 1.0, 1.0))
    expected = voxels_of(ct_t2(image).image)

    result = ct_t2(sitk.Cast(sitk.DICOMOrient(image, orientation), pixel)).image

    np.testing.assert_allclose(voxels_of(sitk.DICOMOrient(result, "LPS")), expected, atol=0.001 * expected.max())


def test_thin_slices_are_not_striped(ct_t2):
    result = voxels_of(ct_t2(phantom_image(shape=(24, 200, 170), spacing=(0.6, 1.0, 1.0))).image)
    slice_means = result[:, 40:160, 40:130].mean(axis=(1, 2))

    assert np.abs(np.diff(slice_means, 2)).max() < 0.01 * slice_means.mean()


def test_the_demo_writes_a_marked_volume_and_a_picture(tmp_path, capsys):
    assert main(["demo", "-o", str(tmp_path)]) == 0

    volume, picture = capsys.readouterr().out.splitlines()
    assert read_provenance(tmp_path / volume).model == "ct-t2"
    assert Image.open(picture).width > Image.open(picture).height
    collection = np.s_[0, 200:260, 345:365]  # subdural: dark on CT, bright on T2
    assert voxels_of(read_volume(tmp_path / volume))[collection].mean() > 1.65 * MR_UNIT


@pytest.mark.parametrize("arguments", [["--help"], ["models"]])
def test_quick_commands_import_nothing_heavy(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "mrsynth", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)

    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "mrsynth.cli" in imported
    assert not imported & {"numpy", "torch", "SimpleITK"}


def test_a_bone_kernels_noise_gives_a_coarser_image_and_a_warning(ct_t2):
    image = phantom_image(**FINE)
    noisy = voxels_of(image) + np.random.default_rng(0).normal(0, 18, FINE["shape"])
    brain = np.s_[:, 70:160, 55:135]

    clean, result = ct_t2(image), ct_t2(with_voxels(image, noisy))

    assert np.corrcoef(voxels_of(result.image)[brain].ravel(), voxels_of(clean.image)[brain].ravel())[0, 1] > 0.8
    assert (clean.warnings, ["very noisy" in warning for warning in result.warnings]) == ((), [True])
