"""Statistics over patients. A missing or infinite figure takes no part in them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # loads its slow `stats` on first use, so that scoring one case does not wait for it

CONFIDENCE = 0.95
NO_SPREAD = 1e-12

Values = Sequence[float | None]


@dataclass(frozen=True)
class Summary:
    """None stands for what there are too few values to give."""

    count: int
    mean: float | None = None
    deviation: float | None = None  # the sample standard deviation
    low: float | None = None  # the mean's 95 % interval, from Student's t
    high: float | None = None


@dataclass(frozen=True)
class PairedTest:
    """Two-sided tests of whether two methods differ on the same patients."""

    difference: Summary
    t: float | None = None
    t_p: float | None = None
    wilcoxon: float | None = None  # the smaller of the two sums of signed ranks
    wilcoxon_p: float | None = None


def mean(values: Values) -> float | None:
    """The mean of the `values` that are not missing. An infinite one counts here."""
    known = [value for value in values if value is not None]
    return math.fsum(known) / len(known) if known else None


def summarize(values: Values, inflation: float = 1.0) -> Summary:
    """The mean of `values`, their spread and the mean's interval. `inflation` multiplies that mean's variance."""
    finite = _finite(values)
    if len(finite) < 2:
        return Summary(len(finite), mean(finite or values))
    centre, deviation = float(np.mean(finite)), float(np.std(finite, ddof=1))
    reach = (
        float(scipy.stats.t.ppf((1 + CONFIDENCE) / 2, len(finite) - 1)) * deviation * math.sqrt(inflation / len(finite))
    )
    return Summary(len(finite), centre, deviation, centre - reach, centre + reach)


def paired_test(first: Values, second: Values, folds: Sequence[int] = ()) -> PairedTest:
    """The paired t-test and Wilcoxon's signed-rank test of `first` minus `second`, which hold one value a patient.

    The K `folds` of a cross-validation share most of their training patients, so their errors are alike. The
    variance is then multiplied by 1 + K / (K - 1), after Nadeau and Bengio 2003.
    """
    inflation = max((1 + count / (count - 1) for count in folds if count > 1), default=1.0)
    gaps = _finite([a - b for a, b in zip(first, second, strict=True) if a is not None and b is not None])
    summary = summarize(gaps, inflation)
    if summary.deviation is None or summary.deviation < NO_SPREAD:
        return PairedTest(summary)
    t, ranks = scipy.stats.ttest_1samp(gaps, 0).statistic / math.sqrt(inflation), scipy.stats.wilcoxon(gaps)
    z = scipy.stats.norm.isf(ranks.pvalue / 2) / math.sqrt(inflation)
    found = t, 2 * scipy.stats.t.sf(abs(t), len(gaps) - 1), ranks.statistic, 2 * scipy.stats.norm.sf(z)
    return PairedTest(summary, *map(float, found))


def holm(probabilities: Values) -> list[float | None]:
    """Holm's correction of a family of p-values: the smallest is multiplied by their number, the next by one less."""
    ranked = sorted((value, index) for index, value in enumerate(probabilities) if value is not None)
    corrected: list[float | None] = [None] * len(probabilities)
    highest = 0.0
    for rank, (value, index) in enumerate(ranked):
        corrected[index] = highest = max(highest, min(1.0, value * (len(ranked) - rank)))
    return corrected


def _finite(values: Values) -> list[float]:
    return [value for value in values if value is not None and math.isfinite(value)]
