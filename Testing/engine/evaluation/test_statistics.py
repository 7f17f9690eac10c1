"""The statistics against values worked out by hand and against SciPy, and their tables as Markdown and LaTeX."""

import math
from itertools import product

import numpy as np
import pytest
from scipy import stats

from mrsynth.evaluation.cohort.results import CohortScores, Patient, merged_visits
from mrsynth.evaluation.cohort.statistics import PairedTest, Summary, holm, paired_test, summarize
from mrsynth.evaluation.metrics.image import METRICS
from mrsynth.evaluation.metrics.scales import HOUNSFIELD
from mrsynth.evaluation.reports.tables import printed_summary, printed_tables
from mrsynth.reporting.typesetting import latex_text, markdown_text


def patient(by_model):
    scores = {
        model: {"head": dict.fromkeys(METRICS) | dict(zip(("mae", "psnr", "ssim"), values, strict=True))}
        for model, values in by_model.items()
    }
    return Patient("Doe", scores=scores, lesions=dict.fromkeys(scores, ()))


def cohort(values, models=("a", "b", "lookup table")):
    """`values` runs patient, model, metric."""
    patients = [patient(dict(zip(models, one, strict=True))) for one in np.asarray(values, float).tolist()]
    return CohortScores("T1 to CT", dict.fromkeys(models, ""), patients, HOUNSFIELD)


def test_a_summary_and_a_t_test_worked_out_by_hand():
    # Differences 1, 2, 3: t = 2 sqrt(3), and with two degrees of freedom p = 1 - t / sqrt(2 + t squared).
    half = 4.302653 / math.sqrt(3)
    test = paired_test([11, 22, 33, None, math.inf], [10, 20, 30, 5, 5])
    assert vars(test.difference) == pytest.approx(vars(Summary(3, 2, 1, 2 - half, 2 + half)), rel=1e-5)
    assert (test.t, test.t_p) == pytest.approx((math.sqrt(12), 1 - math.sqrt(12 / 14)))
    assert paired_test([1, 2], [1, 2]) == PairedTest(Summary(2, 0, 0, 0, 0))
    assert (summarize([4, None]), summarize([])) == (Summary(1, 4), Summary(0))


def test_wilcoxon_counts_every_way_of_signing_the_ranks():
    gaps = [1.5, -2.5, 3.5, 4.5, 5.5, -0.5, 7.5]
    negative = 1 + 3  # the ranks of -0.5 and -2.5
    as_small = sum(np.dot(signs, range(1, 8)) <= negative for signs in product((0, 1), repeat=7))
    test = paired_test(gaps, [0] * 7)
    assert (test.wilcoxon, test.wilcoxon_p) == pytest.approx((negative, 2 * as_small / 2**7))


def test_folds_that_share_their_training_patients_give_less_evidence():
    gaps, zeros = [1.5, -0.5, 3.5, 4.5, 5.5, 2.5, 7.5], [0] * 7
    plain, folded = paired_test(gaps, zeros, [1, 1]), paired_test(gaps, zeros, [5, 1])
    assert folded.t == pytest.approx(plain.t / 1.5)  # the root of 1 + 5 / 4
    assert folded.t_p == pytest.approx(2 * stats.t.sf(folded.t, 6))
    assert np.ptp([folded.difference.low, folded.difference.high]) == pytest.approx(
        1.5 * np.ptp([plain.difference.low, plain.difference.high])
    )
    assert plain.wilcoxon_p < 0.05 < folded.wilcoxon_p


def test_holms_correction_worked_out_by_hand():
    # In order: 0.005 x 5, 0.01 x 4, 0.03 x 3, then 0.04 x 2 may not fall below that, and 0.6 x 1.
    assert holm([0.01, 0.04, None, 0.03, 0.005, 0.6]) == pytest.approx([0.04, 0.09, None, 0.09, 0.025, 0.6])
    assert holm([0.7, 0.8]) == [1, 1]


@pytest.mark.parametrize("count", [3, 12, 60])
def test_the_tables_equal_scipys(count):
    values = np.random.default_rng(count).normal([[60], [61], [70]], 2, (count, 3, 3))
    scores = cohort(values)
    for (_, _, _, patients, *row), column in zip(scores.summary_table()[1], values.reshape(count, 9).T, strict=True):
        interval = stats.t.interval(0.95, count - 1, column.mean(), stats.sem(column))
        assert [patients, *row] == pytest.approx([count, column.mean(), stats.tstd(column), *interval])
    header, rows = scores.test_table()
    tests = [dict(zip(header, row, strict=True)) for row in rows]
    for test, ((a, b), metric) in zip(tests, product([(0, 1), (0, 2), (1, 2)], range(3)), strict=True):
        pair = values[:, a, metric], values[:, b, metric]
        student, ranks = stats.ttest_rel(*pair), stats.wilcoxon(*pair)
        assert [test[name] for name in ("t", "t-test p", "95 % from", "95 % to", "Wilcoxon W", "Wilcoxon p")] == (
            pytest.approx([student.statistic, student.pvalue, *student.confidence_interval(), *ranks])
        )
    for name in ("t-test p", "Wilcoxon p"):
        assert [test[f"{name} (Holm)"] for test in tests] == holm([test[name] for test in tests])


def test_a_patients_visits_count_once():
    merged = merged_visits([patient({"a": (1, 2, None)}), patient({"a": (3, 6, 0.5)})])
    assert [merged.scores["a"]["head"][metric] for metric in ("mae", "psnr", "ssim")] == [2, 4, 0.5]


def test_printed_cells_and_names_that_stay_text():
    name = "[50%_a|b] <i> \\input{x}\n$"
    scores = cohort([[(mae, 30, 0.9), (2 * mae, 20, 0.8)] for mae in (10, 20, 30)], (name, "lookup table"))
    table = printed_summary(scores, "head")
    assert table.header == ["Model", "MAE (HU)", "PSNR (dB)", "SSIM"]
    assert table.rows[0][1] == "20.0 ± 10.0 (-4.8 to 44.8)"

    markdown, latex = (typeset(printed_tables(scores), ["A note."]) for typeset in (markdown_text, latex_text))
    assert r"| \[50%\_a\|b\] \<i\> \\input{x} \$ | 20.0 ± 10.0 (-4.8 to 44.8) |" in markdown
    assert r"{[}50\%\_a\textbar{}b{]} \textless{}i\textgreater{} \textbackslash{}input\{x\} \$ &" in latex
    assert r"20.0 $\pm$ 10.0\\($-$4.8 to 44.8)" in latex
    assert (markdown.count("A note."), latex.count("A note."), latex.count(r"\begin{table}")) == (1, 2, 2)
