"""Small anatomy networks that tests build for themselves."""

import torch

from mrsynth.models.storage import build_generator, save_model
from mrsynth.training.recipe import load_recipe


def wild_anatomy_model(path, spread=0.5):
    """Save a tiny network with random weights, whose detail has nothing to do with the head; none if no `spread`."""
    description = load_recipe("anatomy", {"network.widths": [8, 8]}).describe("ct", "t2+t1+flair")
    torch.manual_seed(0)
    network = build_generator(description)
    torch.nn.init.normal_(network.head.weight, std=spread)
    return save_model(path, description, network.state_dict()).path
