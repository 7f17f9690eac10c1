"""The anatomy network's simulated heads, and its training."""

import csv

import numpy as np
import pytest
import SimpleITK as sitk
import torch

import mrsynth
from mrsynth import MRSynthError
from mrsynth.core.structures import DENSE, LATERAL, LUCENT, STRUCTURES, WHITE
from mrsynth.models.description import read_info
from mrsynth.networks.anatomy import CORNERS, AnatomyNet
from mrsynth.networks.anatomy_layout import INPUTS
from mrsynth.training.data.batches import UNIFORM
from mrsynth.training.objectives.anatomy import _by_corner, _varied
from mrsynth.training.objectives.methods import build_objective
from mrsynth.training.recipe import load_recipe
from mrsynth.training.simulation.whole_channels import CHANNELS, LABEL_CHANNELS, LEFT, PLANES
from mrsynth.training.simulation.whole_heads import LabelMap, _narrow_ventricles
from Testing.support.label_phantom import label_phantom
from Testing.support.synthesis_cases import head, save

SMALL = {"network.widths": [8, 8], "slices.size": 48, "options.crop": 32, "batch": 2}
CONTRASTS = {"source": "ct", "target": "t2+t1+flair"}


def test_a_simulated_head_agrees_in_ct_mr_and_labels():
    torch.manual_seed(0)
    label_map, random = LabelMap.of(*label_phantom()), np.random.default_rng(0)
    found = {structure: [] for structure in (WHITE, DENSE, LUCENT)}
    for _ in range(4):
        made = label_map.head(7.0, 64, 3.0, random)
        index, columns = made.labels % LEFT, np.indices(made.labels.shape)[2]
        assert columns[(index > 0) & (made.labels >= LEFT)].mean() > columns[(index > 0) & (made.labels < LEFT)].mean()
        assert made.ct().shape == (len(index) // PLANES, 64, 64)
        for structure, values in found.items():
            whole = (index == STRUCTURES.index(structure)).reshape(-1, PLANES, 64, 64).all(axis=1)
            values += zip(made.maps["hu"][0].numpy()[whole], made.mr[0, PLANES // 2 :: PLANES][whole], strict=True)
    (white_hu, white_t2), (dense_hu, dense_t2), (lucent_hu, lucent_t2) = (np.median(one, 0) for one in found.values())
    assert lucent_hu + 3 < white_hu < dense_hu - 10
    assert lucent_t2 > white_t2 > dense_t2


def test_ventricles_shrink_into_their_walls_and_leave_a_slit():
    white, lateral = STRUCTURES.index(WHITE), STRUCTURES.index(LATERAL)
    index = np.full((20, 20, 30), white, np.uint8)
    index[3:17, 3:17, 3:15] = index[3:17, 3:17, 22:25] = lateral
    tissue = index + 100
    _narrow_ventricles(tissue, index, (1.0, 1.0, 1.0), 2.0)
    assert np.flatnonzero(index[10, 10] == lateral).tolist() == [*range(5, 13), 23]
    assert set(np.unique(index)) == {white, lateral} and (tissue == index + 100).all()


def test_a_mirrored_sample_exchanges_left_and_right():
    recipe = load_recipe("anatomy", SMALL | {"options.crop": 48})
    objective = build_objective(recipe, recipe.describe(*CONTRASTS.values()))
    column = torch.linspace(-2, 2, 48).expand(2, 1, 48, 48)
    batch = dict.fromkeys(CHANNELS, column) | dict.fromkeys(LABEL_CHANNELS, torch.where(column > 0, 1.0 + LEFT, 2.0))
    inputs, _, labels = _varied(*objective._crops(batch | {UNIFORM: torch.tensor([[0.1] * 4, [0.9] * 4])}))
    assert labels[0, :, 0, [0, -1]].tolist() == [[1, 2 + LEFT], [2, 1 + LEFT]]
    assert (inputs[:, INPUTS.index("column"), 0, -1] > 1).all()


def test_the_scores_of_training_are_sums_of_the_outputs_in_use():
    torch.manual_seed(0)
    network, inputs, weights = AnatomyNet(3, 5, (4, 4)), torch.randn(2, 3, 6, 10), torch.randn(2, CORNERS, 5, 7)
    for parameter in network.head.parameters():
        torch.nn.init.normal_(parameter)
    expected = weights.mT @ _by_corner(network(inputs).transpose(0, 1))
    torch.testing.assert_close(network.scores(inputs, weights), expected, atol=1e-4, rtol=1e-4)


def test_it_learns_from_label_maps_and_its_model_can_be_used(tmp_path):
    labels, spacing = label_phantom()
    for split, voxels in (("train", labels), ("test", labels[:, 1:])):
        image = sitk.GetImageFromArray(voxels)
        image.SetSpacing(spacing)
        save(tmp_path / "maps" / split / f"{split}-head" / "labels.nii.gz", image)
    options = {"recipe": "anatomy", "changes": SMALL, "device": "cpu", **CONTRASTS}
    path = mrsynth.train(tmp_path / "maps", tmp_path / "run", iterations=30, **options)
    with (tmp_path / "run/losses.csv").open(encoding="utf-8-sig") as file:
        losses = [float(row["labels"]) for row in csv.DictReader(file)]
    assert np.mean(losses[-5:]) < 0.9 * losses[0]
    card = read_info(path).description.card
    assert "1 label map, kept back. Dice" in card.accuracy
    assert "simulated" in card.training_data
    found = mrsynth.segment(head()[:, :, 2:4], anatomy_model=tmp_path / "run")
    assert found.labels.GetSize() == (56, 64, 2)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"target": "t2"}, "t2\\+t1\\+flair"),
        ({"changes": {"options.first_model": "t1-t2"}}, "from CT"),
        ({"changes": {"slices.pixel_mm": 2}}, "pixel_mm"),
    ],
)
def test_what_it_cannot_learn_is_refused(tmp_path, options, words):
    with pytest.raises(MRSynthError, match=words):
        mrsynth.train(tmp_path, tmp_path / "run", recipe="anatomy", **(CONTRASTS | options))
