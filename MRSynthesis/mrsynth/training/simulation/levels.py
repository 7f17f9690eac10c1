"""The simulator's numbers. They all stand in levels.csv, each with its unit, its source and its meaning.

MR levels are in medians of the head's interior ("brain"). The sources are:

    textbook    a commonly quoted value, widened for scanners and patients
    scans       read off the training scans, or off real CT outside the test folders
    look        a choice: how a finding is drawn in MR, so that it stays visible
    drawing     chosen by eye, so that simulated slices resemble real ones
    tuned       chosen by the results on validation patients
"""

import csv
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor

from mrsynth.training.simulation.random_fields import RandomFields, ramp

CONTRASTS = ("t2", "t1", "flair")  # the order of a look's three values

with Path(__file__).with_suffix(".csv").open(encoding="utf-8", newline="") as _file:
    LEVELS = {row["name"]: tuple(map(float, row["values"].split())) for row in csv.DictReader(_file)}


def level(name: str) -> float:
    (value,) = LEVELS[name]
    return value


def span(name: str) -> tuple[float, float]:
    low, high = LEVELS[name]
    return low, high


def look(name: str) -> dict[str, float]:
    """A tissue's or finding's brightness in each MR contrast."""
    return dict(zip(CONTRASTS, LEVELS[f"{name}.look"], strict=True))


def graded_look(values: Tensor, name: str) -> dict[str, Tensor]:
    """A finding's brightness in each MR contrast, which passes through its numbered looks as `values` rise."""
    grades = LEVELS[f"{name}.grades"]
    looks = [look(f"{name}_{number + 1}") for number in range(len(grades))]
    result = {contrast: torch.full_like(values, first) for contrast, first in looks[0].items()}
    for (start, end), (before, after) in zip(pairwise(grades), pairwise(looks), strict=True):
        share = ramp(values, start, end)
        for contrast, brightness in result.items():
            brightness.add_(share, alpha=after[contrast] - before[contrast])
    return result


def edge(values: Tensor, name: str) -> Tensor:
    """0 at the row's first value and 1 at its second."""
    return ramp(values, *span(name))


class Draws(RandomFields):
    """Random draws from the table's rows."""

    def uniform(self, name: str) -> Tensor:
        return self.between(*span(name))

    def log_uniform(self, name: str) -> Tensor:
        return self.log_between(*span(name))

    def mostly_small(self, name: str) -> Tensor:
        low, high = span(name)
        return low + (high - low) * self.between(0, 1).square()

    def happens(self, name: str) -> Tensor:
        return self.sometimes(level(name))

    def pattern(self, name: str) -> Tensor:
        """A smooth field, from a row that gives its features' size in mm, then its least and greatest spread."""
        scale_mm, *spread = LEVELS[name]
        return self.field(scale_mm) * self.between(*spread)

    def patches(self, name: str) -> Tensor:
        """0 to 1, from a row that gives their size in mm, then the spreads at which they start and are whole."""
        scale_mm, *limits = LEVELS[name]
        return ramp(self.field(scale_mm), *limits)

    def smoothed(self, slices: Tensor, name: str) -> Tensor:
        return self.blur(slices, self.uniform(name))

    def blob(self, radius_mm: Tensor) -> Tensor:
        """About the depth in mm inside one ragged, elongated blob that the middle slice cuts; negative outside it."""
        along, across = self.axes(level("blob.spread"))
        aspect = self.log_uniform("blob.aspect")
        ragged = self.pattern("blob.lobes") + self.pattern("blob.fringe")
        steps = torch.arange(self.stack_height, device=self.device)[:, None, None] - self.stack_height // 2
        height = steps * self.uniform("blob.slice_step") + radius_mm * self.uniform("blob.offset")
        return radius_mm * (1 + ragged) - ((along / aspect) ** 2 + (across * aspect) ** 2 + height**2).sqrt()

    def soft_blob(self, name: str) -> Tensor:
        """0 to 1, with a radius from the named row."""
        radius = self.log_uniform(name)
        width = level("blob.least_edge") + radius * self.mostly_small("blob.edge")
        return ramp(self.blob(radius), -width, width)
