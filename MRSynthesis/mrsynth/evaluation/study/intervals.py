"""95 % intervals for answers that are not independent: a patient gives several slices, and a reader many answers.

Patients and readers are taken as two crossed random samples. The variance of the mean is the variance between
patients, plus that between readers, less their interaction, which both include.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean
from typing import NamedTuple

import numpy as np

Z = NormalDist().inv_cdf(0.975)
LEAST_DESIGN_EFFECT = 0.25  # a few patients may agree by chance, and must not shrink the interval to nothing


class Answer(NamedTuple):
    """One reader's answer on one slice. Patients and readers are known by number."""

    value: float  # 1 for right and 0 for wrong, or a rating
    patient: int
    reader: int


def accuracy_interval(answers: Sequence[Answer]) -> tuple[float, float]:
    """Wilson's interval, for the number of independent answers that would vary as much as these do."""
    share = fmean(answer.value for answer in answers)
    variance, quantile = _variance_of_mean(answers)
    count = share * (1 - share) / variance if variance else len(answers)
    middle = share * count + quantile**2 / 2
    half = quantile * math.sqrt(count * share * (1 - share) + quantile**2 / 4)
    return max(0.0, (middle - half) / (count + quantile**2)), min(1.0, (middle + half) / (count + quantile**2))


def rating_interval(answers: Sequence[Answer], lowest: float, highest: float) -> tuple[float, float] | None:
    """Student's interval for the mean, cut to the scale from `lowest` to `highest`. None if all ratings are equal."""
    mean = fmean(answer.value for answer in answers)
    variance, quantile = _variance_of_mean(answers)
    half = quantile * math.sqrt(variance)
    return (max(lowest, mean - half), min(highest, mean + half)) if variance else None


def _variance_of_mean(answers: Sequence[Answer]) -> tuple[float, float]:
    """With the 97.5 % quantile of Student's t that goes with it."""
    from scipy.special import stdtrit  # Slicer has SciPy, but takes long to import it

    values, *labels = (np.array(column, float) for column in zip(*answers, strict=True))
    residuals = values - values.mean()
    patients, readers = (np.unique(some, return_inverse=True)[1] for some in labels)
    samples = [groups for groups in (patients, readers) if groups.any()]
    if not samples:  # one reader's answers on one patient
        return float(residuals.var()) / len(residuals), Z
    variance, freedom = _crossed(residuals, *samples) if samples[1:] else _between(residuals, samples[0])
    quantile = float(stdtrit(freedom, 0.975))
    return max(variance, LEAST_DESIGN_EFFECT * residuals.var() / len(residuals) * (Z / quantile) ** 2), quantile


def _between(residuals: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """The cluster-robust variance of the mean, and its degrees of freedom, which unequal groups lower."""
    shares = np.bincount(groups) / len(groups)
    variance = np.sum((np.bincount(groups, residuals) / len(groups)) ** 2 / (1 - shares))
    return float(variance), max(1 / float(np.sum(shares**2)) - 1, 1)


def _crossed(residuals: np.ndarray, patients: np.ndarray, readers: np.ndarray) -> tuple[float, float]:
    (one, one_freedom), (other, other_freedom) = _between(residuals, patients), _between(residuals, readers)
    for groups in (patients, readers):
        residuals = residuals - (np.bincount(groups, residuals) / np.bincount(groups))[groups]
    cells = np.bincount(patients * (readers.max() + 1) + readers, residuals) / len(residuals)
    shared = float(np.sum(cells**2)) * (1 + 1 / one_freedom) * (1 + 1 / other_freedom)
    variance = max(one + other - shared, min(one, other))
    spread = one**2 / one_freedom + other**2 / other_freedom + shared**2 / (one_freedom * other_freedom)
    # Two or three readers give Satterthwaite's formula too little to go on. Its result is kept a little above the
    # degrees of freedom of the smaller sample, by what brought the coverage of simulated studies nearest to 95 %.
    fewest = min(one_freedom, other_freedom)
    return variance, max(variance**2 / spread if spread else 0, fewest + fewest / (fewest + 1))
