"""How good a run's anatomy network is, on the simulated heads of label maps that were kept back."""

import numpy as np
import torch

from mrsynth.core.structures import STRUCTURES
from mrsynth.datasets.scans import TEST
from mrsynth.networks.anatomy_layout import DETAIL, INPUTS
from mrsynth.preprocessing.anatomy_channels import detail_weights, label_weights
from mrsynth.training.objectives.base import Objective
from mrsynth.training.run.card import counted
from mrsynth.training.run.setup import Run
from mrsynth.training.simulation.whole_channels import CHANNELS, HEIGHTS, LEFT, PLANES

SCORED_SLICES = 192
LESIONS = "Its labels for lucent tissue, dense tissue and collections were learnt from drawn findings alone."


def anatomy_accuracy(run: Run, objective: Objective) -> str:
    """For the card: each structure's Dice in thin planes, and how much of the detail within a slice it finds."""
    pool = run.pool(CHANNELS, TEST)
    if not len(pool):
        return "Not measured: no label map was kept back."
    device, count = next(objective.parameters()).device, len(STRUCTURES)
    rows = np.unique(pool.rows)
    pairs, errors = np.zeros(count**2), np.zeros(2)
    for row in rows[:: -(-len(rows) // SCORED_SLICES)]:
        inputs, detail, labels = pool.read(row[None])[:, 0].float().split([len(INPUTS), len(DETAIL), PLANES])
        with torch.no_grad():
            outputs = objective.generator(inputs[None].to(device))[0].flatten(1).T.cpu().numpy()
        found = (outputs @ label_weights(HEIGHTS)[:, :, :-1]).argmax(axis=2)
        pairs += np.bincount((found * count + labels.flatten(1).long().numpy() % LEFT).ravel(), minlength=count**2)
        wanted, weights = detail.flatten(1).T.numpy(), detail_weights(HEIGHTS)[:, : len(DETAIL)]
        errors += [np.abs(rest @ weights).sum() for rest in (outputs[:, : len(DETAIL)] - wanted, wanted)]
    table = pairs.reshape(count, count)
    dice = 2 * table.diagonal() / (table.sum(axis=0) + table.sum(axis=1)).clip(1)
    shown = [f"{STRUCTURES[index].name} {dice[index]:.2f}" for index in range(1, count) if table[:, index].any()]
    return (
        f"On simulated CT of {counted(pool.patients, 'label map')}, kept back. Dice: {', '.join(shown)}. "
        f"Within the slices, {errors[0] / errors[1]:.0%} of interpolation's error is left."
    )
