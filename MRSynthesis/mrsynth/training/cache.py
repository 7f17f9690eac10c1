"""The slice cache: plain memory-mapped arrays, one per case and channel."""

import json
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

INDEX = "cache.json"


class Pool:
    """The usable slices of the cases that have all of `channels`."""

    def __init__(self, cache: Path, channels: tuple[str, ...], neighbours: int) -> None:
        cases = [
            case for case in json.loads((cache / INDEX).read_text())["cases"] if {*channels} <= {*case["channels"]}
        ]
        self.arrays = [
            {name: np.load(cache / case["folder"] / f"{name}.npy", "r") for name in channels} for case in cases
        ]
        offsets = np.arange(-neighbours, neighbours + 1)
        self.stacks = [
            (number, (index + offsets * case["neighbour_step"]).clip(min(case["usable"]), max(case["usable"])))
            for number, case in enumerate(cases)
            for index in case["usable"]
        ]
        self.channels = channels

    def draw(self, count: int) -> dict[str, Tensor]:
        chosen = [self.stacks[index] for index in torch.randint(len(self.stacks), (count,)).tolist()]
        return {
            name: torch.from_numpy(np.stack([self.arrays[case][name][stack] for case, stack in chosen])).float()
            for name in self.channels
        }
