"""Small cases of the observed-score methods, worked out step by step."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import norm

import eirm
from eirm.differential.grades import LETTERS, ets_grades
from eirm.methods import MH, SIBTEST, STD

pytestmark = pytest.mark.filterwarnings("ignore:The anchor is in doubt")


def first_row(responses, method, **options):
    return eirm.dif(responses, "group", reference="R", method=method, **options).table.iloc[0]


def from_counts(counts):
    """Persons from (group, score, right, wrong); the score is made of four further items."""
    rows = [
        [group, score, int(k < right), *(int(j < score) for j in range(4))]
        for group, score, right, wrong in counts
        for k in range(right + wrong)
    ]
    frame = pd.DataFrame(rows, columns=["group", "score", *"xabcd"])
    return eirm.Responses.from_wide(frame, items=list("xabcd"))


def test_sibtest():
    reference = [("R", 1, 4, 6), ("R", 2, 12, 8), ("R", 3, 24, 6), ("R", 4, 9, 1)]
    focal = [("F", 0, 1, 9), ("F", 1, 6, 24), ("F", 2, 10, 10), ("F", 3, 6, 4)]
    responses = from_counts(reference + focal)
    # Levels 1, 2 and 3 hold both groups, 40 persons each, so each has weight 1/3.
    p_r, n_r = np.array([0.4, 0.6, 0.8]), np.array([10, 20, 30])
    p_f, n_f = np.array([0.2, 0.5, 0.6]), np.array([30, 20, 10])
    # The matching means are 180/70 and 100/70, and both variances 40/49. In both groups the items'
    # variances are 0, 6/49, 12/49 and 6/49, so KR-20 is 4/3 (1 - 24/40) = 8/15.
    level, reliability = np.array([1, 2, 3]), 8 / 15
    true_r = 18 / 7 + reliability * (level - 18 / 7)
    true_f = 10 / 7 + reliability * (level - 10 / 7)
    # Nobody is below the reference group's level 1 or above the focal group's level 3.
    slope_r = np.array([0.6 - 0.4, (0.8 - 0.4) / 2, (0.9 - 0.6) / 2]) / reliability
    slope_f = np.array([(0.5 - 0.1) / 2, (0.6 - 0.2) / 2, 0.6 - 0.5]) / reliability
    middle = (true_r + true_f) / 2
    beta = np.mean(p_r + slope_r * (middle - true_r) - p_f - slope_f * (middle - true_f))
    variance = np.sum(p_r * (1 - p_r) / (n_r - 1) + p_f * (1 - p_f) / (n_f - 1)) / 9

    row = first_row(responses, SIBTEST(errors="published"), anchor="all")
    assert_allclose([row.beta_uni, row.estimate, row.se], [beta, -beta, variance**0.5])
    assert_allclose([row.left_out_reference, row.left_out_focal], 1 / 7)

    # In full, each raw mean also counts through its neighbours' slopes. The reference group's
    # levels are 1 to 4 and move up; the focal group's are 0 to 3 and move down as far.
    step = (middle - true_r)[0] / reliability
    c_r = (np.array([1, 1, 1, 0]) + step * np.array([-1 - 1 / 2, 1 - 1 / 2, 1 / 2, 1 / 2])) / 3
    c_f = (np.array([0, 1, 1, 1]) - step * np.array([-1 / 2, -1 / 2, 1 / 2 - 1, 1 / 2 + 1])) / 3
    n = np.array([[0, 10, 20, 30, 10], [10, 30, 20, 10, 0]])
    right = np.array([[0, 4, 12, 24, 9], [1, 6, 10, 6, 0]])
    level_variance = right.sum(0) * (1 - right.sum(0) / n.sum(0)) / (n.sum(0) - 1)
    n, right, c = n[n > 0], right[n > 0], np.r_[c_r, c_f]
    steadied = (right * (1 - right / n) + 4 * level_variance[[1, 2, 3, 4, 0, 1, 2, 3]]) / (n + 3)
    full = first_row(responses, "sibtest", anchor="all")
    assert_allclose(full.beta_uni, c[:4] @ (right / n)[:4] - c[4:] @ (right / n)[4:])
    assert_allclose([full.beta_uni, full.se**2], [beta, np.sum(c**2 * steadied / n)])

    plain = first_row(responses, SIBTEST(correction="none", weights="focal"), anchor="all")
    assert_allclose(plain.beta_uni, (30 * 0.2 + 20 * 0.1 + 10 * 0.2) / 60)
    external = first_row(responses, SIBTEST(reliability=8 / 15), matching_score="score")
    assert_allclose(external.beta_uni, beta)


def test_formula_score_dif():
    answers = {
        ("R", 1): "AABBC-",
        ("F", 1): "AB--",
        ("R", 2): "AAAD",
        ("F", 2): "AE",
        ("F", 3): "AA",
    }
    rows = [
        (group, level, None if mark == "-" else mark, "ABCDE"[k % 5])
        for (group, level), marks in answers.items()
        for k, mark in enumerate(marks)
    ]
    frame = pd.DataFrame(rows, columns=["group", "level", "x", "y"])
    responses = eirm.Responses.from_wide(frame, items=["x", "y"], key={"x": "A", "y": "B"})
    # Right is 1, an omit 0 and wrong -1/4. Level 3 has no reference group, so the weights are
    # 4/6 and 2/6.
    level_1, level_2 = (1 - 1 / 4) / 4 - (2 - 3 / 4) / 6, (1 - 1 / 4) / 2 - (3 - 1 / 4) / 4
    spread_1 = np.var([1] * 3 + [-1 / 4] * 4 + [0] * 3, ddof=1) * (1 / 4 + 1 / 6)
    spread_2 = np.var([1] * 4 + [-1 / 4] * 2, ddof=1) * (1 / 2 + 1 / 4)

    row = first_row(responses, STD(score="formula", min_persons=1), matching_score="level")
    assert_allclose([row.estimate, row.std_fs_dif], 4 / 6 * level_1 + 2 / 6 * level_2)
    assert_allclose(row.se**2, (4 / 6) ** 2 * spread_1 + (2 / 6) ** 2 * spread_2)
    assert_allclose(row.std_p_dif, 4 / 6 * (1 / 4 - 2 / 6) + 2 / 6 * (1 / 2 - 3 / 4))
    assert row.left_out_focal == 2 / 8


def test_without_omits_formula_dif_is_a_multiple_of_p_dif(observed_exam):
    table = eirm.dif(observed_exam, "focal", reference=0, method=STD(options=4)).table
    assert_allclose(table.std_fs_dif, table.std_p_dif * 4 / 3)


@pytest.mark.parametrize(("times", "grade"), [(1, "A"), (3, "B"), (10, "C")])
def test_ets_rule_on_one_table(times, grade):
    # The odds ratio is (15/5) / (10/10) = 3, so D = -2.58, with error 2.35 sqrt(7/15/times).
    # Once, chi-square is 1.7. Three times it is 6.9, but (2.58 - 1)/0.93 = 1.7 only just passes
    # 1.645, so at the 4% level (1.75) the grade stays B. Ten times, that ratio is 3.1.
    responses = from_counts([("R", 2, 15 * times, 5 * times), ("F", 2, 10 * times, 10 * times)])
    row = first_row(responses, "mh", matching_score="score", alpha=0.04)
    assert_allclose([row.odds_ratio, row.d_dif], [3, -2.35 * np.log(3)])
    assert_allclose(row.d_dif_se, 2.35 * np.sqrt(7 / 15 / times))
    assert (row.grade, row.favors) == (grade, "R")


def test_ets_rule_at_its_edges():
    d_dif = np.array([0.99, 1.01, -1.49, 1.51, 1.51, -1.51, 3.0, np.nan])
    se = np.array([0.1, 0.1, 0.01, 0.30, 0.32, 0.30, 2.0, 0.1])
    pvalue = np.array([0, 0, 0, 0, 0, 0, 0.06, 0])
    grades = LETTERS[ets_grades(d_dif / 2.35, se / 2.35, pvalue, 0.05)]
    assert grades.tolist() == [*"ABBCBCA", None]


def test_continuity_correction_stops_at_zero():
    responses = from_counts([("R", 2, 10, 10), ("F", 2, 11, 10)])
    assert first_row(responses, "mh", matching_score="score").statistic == 0
    assert first_row(responses, MH(continuity=False), matching_score="score").statistic > 0


def test_delta_and_its_equating(observed_exam):
    bank = {"q1": 16.0, "q12": 9.0, "not in this test": 11.0}
    table = eirm.dif(observed_exam, "focal", reference=0, method=STD(bank=bank)).table
    assert_allclose(table.delta, 13 + 4 * norm.isf(observed_exam.scores.mean(axis=0)))
    assert_allclose(table.equated_delta.iloc[[0, 11]], [16, 9])
    assert_allclose(table.equated_delta.corr(table.delta), 1)
    with pytest.raises(eirm.OptionError, match="at least two"):
        eirm.dif(observed_exam, "focal", reference=0, method=STD(bank={"q1": 16.0}))
