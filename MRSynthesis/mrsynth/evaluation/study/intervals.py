"""95 % intervals for answers that are not independent: a patient gives several slices, and a reader many answers.

Patients and readers are taken as two crossed random samples. The variance of the mean is the variance between
patients, plus that between readers, less their interaction, which both include. Patients may agree by
chance, so an interval is never narrower than that of as many independent answers.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean
from typing import NamedTuple

import numpy as np

Z = NormalDist().inv_cdf(0.975)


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
    reach = max(quantile**2 / count, Z**2 / len(answers))  # Wilson's interval depends on the two only through this
    middle, half = share + reach / 2, math.sqrt(reach * share * (1 - share) + reach**2 / 4)
    return max(0.0, (middle - half) / (1 + reach)), min(1.0, (middle + half) / (1 + reach))


def rating_interval(answers: Sequence[Answer], lowest: float, highest: float) -> tuple[float, float] | None:
    """Student's interval for the mean, cut to the scale from `lowest` to `highest`. None if all ratings are equal."""
    values = np.array([answer.value for answer in answers], float)
    if not np.ptp(values):
        return None
    variance, quantile = _variance_of_mean(answers)
    half = max(quantile * math.sqrt(variance), _t(len(values) - 1) * values.std(ddof=1) / math.sqrt(len(values)))
    return max(lowest, float(values.mean() - half)), min(highest, float(values.mean() + half))


def _t(freedom: float) -> float:
    """The 97.5 % quantile of Student's t."""
    from scipy.special import stdtrit  # Slicer has SciPy, but takes long to import it

    return float(stdtrit(freedom, 0.975))


def _variance_of_mean(answers: Sequence[Answer]) -> tuple[float, float]:
    """What patients and readers give it, with the quantile that goes with it."""
    values, *labels = (np.array(column, float) for column in zip(*answers, strict=True))
    residuals = values - values.mean()
    patients, readers = (np.unique(some, return_inverse=True)[1] for some in labels)
    samples = [groups for groups in (patients, readers) if groups.any()]
    if not samples:  # one reader's answers on one patient
        return 0.0, Z
    variance, freedom = _crossed(residuals, *samples) if samples[1:] else _between(residuals, samples[0])
    return variance, _t(freedom)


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
    # Satterthwaite's degrees of freedom, but no fewer than those of the smaller sample.
    return variance, max(variance**2 / spread if spread else 0, min(one_freedom, other_freedom))
