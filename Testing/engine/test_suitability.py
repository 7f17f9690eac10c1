from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from mrsynth.models.catalogue import find_model, list_models
from mrsynth.preprocessing.axial import AxialView
from mrsynth.preprocessing.head import find_head, guess_contrast
from mrsynth.synthesis.suitability import Unsuitable, best_model, describe_source, judge
from mrsynth.synthesis.synthesizer import Synthesizer
from mrsynth.volumes.provenance import Provenance, mark_synthetic, provenance_of
from Testing.models import phantom_image, with_voxels


def verdict(image, model="ct-t2", **changes):
    head = find_head(AxialView.of(image), guess_contrast(image))
    return judge(image, head, replace(find_model(model).description, **changes))


def changed(change, contrast="ct"):
    image = phantom_image(contrast)
    return with_voxels(image, change(sitk.GetArrayFromImage(image)))


def scaled(factor, contrast="ct"):
    image = phantom_image(contrast)
    image.SetSpacing([factor * mm for mm in image.GetSpacing()])
    return image


def synthetic():
    image = phantom_image("t2")
    mark_synthetic(image, Provenance("ct-t2", "0" * 16, "t2"))
    return image


def padded(hu):
    hu[:, :6] = -2000
    return hu


def operated(hu):
    hu[8:18, 30:90, :22] = np.where(hu[8:18, 30:90, :22] > 200, 30, hu[8:18, 30:90, :22])  # bone flap removed
    hu[9:15, 40:70, 25:45] = 5  # cavity
    hu[10:13, 38:44, 30:40] = -1000
    hu[11, 60:63, 50:53] = 3071  # clip
    return hu


@pytest.mark.parametrize(
    ("make", "model", "cause"),
    [
        (lambda: phantom_image("t1"), "ct-t2", "not a CT"),
        (lambda: phantom_image("t2"), "ct-t2", "not a CT"),
        (lambda: phantom_image("t2"), "t1-t2", "Fluid looks bright"),
        (lambda: phantom_image("t1"), "t2-t1", "Fluid looks dark"),
        (lambda: phantom_image("ct"), "t1-t2", "is a CT"),
        (lambda: changed(lambda hu: hu + 1024), "ct-t2", "Hounsfield"),
        (lambda: changed(lambda hu: padded(hu + 1024)), "ct-t2", "Hounsfield"),
        (lambda: changed(lambda hu: (hu.clip(0, 80) * 3).astype(np.uint8)), "ct-t2", "Hounsfield"),
        (lambda: scaled(1 / 0.45), "ct-t2", "voxel size"),
        (lambda: scaled(0.1), "ct-t2", "voxel size"),
        (lambda: scaled(0.001), "ct-t2", "voxel size"),
        (lambda: scaled(10), "ct-t2", "voxel size"),
        (lambda: phantom_image()[56:57], "ct-t2", "sagittal"),
        (synthetic, "t2-t1", "already synthetic"),
    ],
)
def test_a_certainly_wrong_input_is_refused(make, model, cause):
    with pytest.raises(Unsuitable, match=cause):
        Synthesizer(model, "cpu")(make())


@pytest.mark.parametrize(
    ("make", "model"),
    [
        (lambda: scaled(0.55), "ct-t2"),  # a newborn
        (lambda: scaled(0.55, "t1"), "t1-t2"),
        (lambda: scaled(1.35), "ct-t2"),  # hydrocephalus
        (lambda: changed(operated), "ct-t2"),
        (lambda: changed(padded), "ct-t2"),
        (lambda: changed(lambda hu: np.where(hu < -500, -3024, hu)), "ct-t2"),
        (lambda: phantom_image()[25:-25, 25:-25], "ct-t2"),  # a small field of view
        (lambda: phantom_image()[:, :, 22:23], "ct-t2"),
        (lambda: changed(lambda values: (values - values.mean()) / values.std(), "t1"), "t1-t2"),
    ],
)
def test_an_ordinary_scan_is_not_refused(make, model):
    assert not verdict(make(), model).faults


def test_shoulders_give_only_a_warning_about_the_neck():
    image = phantom_image(shape=(24, 128, 260))
    hu = sitk.GetArrayFromImage(image)
    below = np.full((20, *hu.shape[1:]), -1000, hu.dtype)
    below[:, 35:100, 100:160] = below[:8, 10:120, 5:-5] = 40
    body = sitk.GetImageFromArray(np.concatenate([below, hu]))
    body.SetSpacing(image.GetSpacing())

    found = verdict(body)

    assert not found.faults
    assert ["neck" in doubt for doubt in found.doubts] == [True]


def test_what_is_unlike_a_head_runs_with_a_warning_that_stays():
    noise = np.random.default_rng(0).uniform(-150, 200, (24, 128, 112))
    result = Synthesizer("ct-t2", "cpu")(changed(lambda hu: np.where(hu > -500, noise, hu)))

    assert "does not look much like" in result.warnings[0]
    assert provenance_of(result.image).warnings == result.warnings


def test_forcing_runs_and_says_so_on_the_result():
    result = Synthesizer("t1-t2", "cpu")(phantom_image("t2")[:, :, 11:13], force=True)

    assert provenance_of(result.image).warnings[0].startswith("Forced: Fluid looks bright")


def test_the_limits_come_from_the_models_own_training_data():
    small = scaled(0.2, "t2")
    statistics = {name: [value, value] for name, value in describe_source(small, "t2").items()}

    assert verdict(small, "t2-t1").faults
    assert not verdict(small, "t2-t1", statistics=statistics).faults
    assert verdict(phantom_image("t2"), "t2-t1", statistics=statistics).faults


@pytest.mark.parametrize(("contrast", "name"), [("ct", "ct-t2"), ("t1", "t1-t2"), ("t2", "t2-t1")])
def test_the_fitting_model_is_chosen(contrast, name):
    assert best_model(phantom_image(contrast), list_models()).name == name
