"""The observed-score methods against mantelhaen.test, glm, sandwich and mirt::SIBTEST."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference.differential.comparisons import (
    LIKE_MIRT,
    METHODS,
    largest_difference,
    run,
    same_crossing,
)
from statsmodels.stats.contingency_tables import Table

import eirm
from eirm.differential.methods.observed import sibtest
from eirm.methods import MH, SIBTEST, CrossingSIBTEST

ITEMS = [f"q{k}" for k in range(1, 13)]


@pytest.fixture(params=["exam", "verbal_aggression"])
def data(request, observed_exam, from_r):
    if request.param == "exam":
        return (observed_exam, "focal", 0), from_r["exam"]
    long = eirm.datasets.verbal_aggression()
    responses = eirm.Responses.from_long(long, person="id", item="item", response="r2")
    return (responses, "Gender", "F"), from_r["verbal_aggression"]


@pytest.fixture
def booklets(exam_frame):
    frame = exam_frame.astype(dict.fromkeys(ITEMS, float))
    frame.loc[frame.booklet == 1, ITEMS[:2]] = np.nan
    frame.loc[frame.booklet == 2, ITEMS[10:]] = np.nan
    return eirm.Responses.from_wide(frame, items=ITEMS)


@pytest.fixture
def mixed(exam_frame):
    return eirm.Responses.from_wide(exam_frame, items=[*ITEMS, "p1", "p2"])


def count_empty_levels_as_zero(monkeypatch):
    """Take over mirt's fault, to show that nothing else differs where a neighbour is empty."""

    def along_slopes(true, occupied):
        distance = (true.mean(axis=0) - true) / (true[:, :, [1]] - true[:, :, [0]])

        def apply(means):
            padded = np.pad(means, [(0, 0), (0, 0), (1, 1), (0, 0)])
            return means + distance * (padded[:, :, 2:] - padded[:, :, :-2]) / 2

        return SimpleNamespace(step=distance, apply=apply)

    monkeypatch.setattr(sibtest, "along_slopes", along_slopes)


def table(responses, method, **options):
    return eirm.dif(responses, "focal", reference=0, method=method, anchor="all", **options).table


@pytest.mark.parametrize("case", METHODS)
def test_matches_r(case, data, monkeypatch):
    call, expected = data
    if call[1] == "Gender":
        count_empty_levels_as_zero(monkeypatch)
    assert largest_difference(run(case, *call), expected[case]) < 1e-6


def test_an_empty_neighbour_changes_at_most_one_item(data):
    call, expected = data
    differs = np.abs(run("sibtest", *call).beta_uni - expected["sibtest"]["beta_uni"]) > 1e-6
    assert differs.sum() == (call[1] == "Gender")


def test_chi_square_without_continuity_correction(data):
    call, expected = data
    found = run("mh", *call, MH(continuity=False))
    assert_allclose(found.statistic, expected["mh"]["uncorrected"], atol=1e-6)


def test_crossing_differs_from_mirt_only_in_where_it_splits(data, monkeypatch):
    call, expected = data
    count_empty_levels_as_zero(monkeypatch)
    crossing_test = CrossingSIBTEST._test

    def split_as_mirt_does(self, tables, levels):
        # Levels left out, but for the top one, stay in the line with a difference of zero, and
        # the root is rounded to one significant digit.
        top, scores = len(call[0].items) - 1, tables.scores[:, None]
        weights = tables.moments.size.max(axis=0) * (scores < top)
        roots = root(scores, levels.difference, weights / weights.sum(axis=(0, 1)))
        rounded = np.array([float(f"{value:.1g}") for value in roots])
        monkeypatch.setattr(sibtest, "_root", lambda *_: rounded / top)
        return crossing_test(self, tables, levels)

    root = sibtest._root
    monkeypatch.setattr(CrossingSIBTEST, "_test", split_as_mirt_does)
    assert same_crossing(*call, expected["sibtest"]).all()


def test_crossing_point_is_the_root_of_the_weighted_line(observed_exam, exam_frame):
    rest = exam_frame[ITEMS].drop(columns="q6").sum(axis=1)
    cells = exam_frame.groupby([rest, "focal"]).q6.agg(["mean", "size"]).unstack().loc[1:10]
    difference = cells["mean", 0] - cells["mean", 1]
    slope, intercept = np.polyfit(cells.index, difference, 1, w=cells["size"].max(axis=1) ** 0.5)
    row = table(observed_exam, CrossingSIBTEST(correction="none")).iloc[5]
    assert_allclose(row.crossing_point * 11, -intercept / slope)
    assert row.df == 2
    assert row.beta_low > 0 > row.beta_high


def test_crossing_test_is_walds_for_the_mean_and_the_trend(observed_exam, exam_frame):
    rest = exam_frame[ITEMS].drop(columns="q6").sum(axis=1)
    cells = exam_frame.groupby([rest, "focal"]).q6.agg(["mean", "var", "size"]).unstack().loc[1:10]
    n, borrowed = cells["size"], 4 * exam_frame.groupby(rest).q6.var().loc[1:10]
    variance = ((cells["var"] * (n - 1)).add(borrowed, axis=0) / (n + 3) / n).sum(axis=1)
    contrasts = np.array([n.sum(axis=1), n.sum(axis=1) * cells.index])
    sums = contrasts @ (cells["mean", 0] - cells["mean", 1])
    wald = sums @ np.linalg.solve(contrasts * variance.to_numpy() @ contrasts.T, sums)
    assert_allclose(table(observed_exam, CrossingSIBTEST(correction="none")).statistic[5], wald)


def test_polytomous_sibtest(mixed, from_r, monkeypatch):
    count_empty_levels_as_zero(monkeypatch)
    found = table(mixed, SIBTEST(**LIKE_MIRT), items=["p1", "p2"])
    assert largest_difference(found, from_r["polytomous"]) < 1e-6


def test_mantel_test_sums_the_linear_by_linear_tests_of_statsmodels(mixed, exam_frame):
    excess = variance = 0
    for _, level in exam_frame.groupby(mixed.scores.sum(axis=1)):
        counts = np.zeros((2, 3))
        np.add.at(counts, (level.focal, level.p1), 1)
        if level.focal.nunique() == 2 and level.p1.nunique() > 1:
            test = Table(counts, shift_zeros=False).test_ordinal_association()
            excess, variance = excess + test.statistic - test.null_mean, variance + test.null_sd**2
    row = table(mixed, "mh", items="p1").iloc[0]
    assert_allclose(row.statistic, excess**2 / variance)
    assert np.isnan(row.d_dif)
    assert row.smd < 0 > row.estimate


def test_booklets_are_pooled(booklets, from_r):
    assert largest_difference(table(booklets, "mh"), from_r["mh_booklets"]) < 1e-6
    found = table(booklets, "logistic", items=ITEMS[2:10])
    assert largest_difference(found, from_r["logistic_booklets"]) < 1e-6


def test_external_matching_score(booklets, from_r):
    found = table(booklets, "logistic", matching_score="external")
    assert largest_difference(found, from_r["logistic_external"]) < 1e-6


def test_weighted_and_clustered_logistic_regression(observed_exam, from_r):
    found = table(observed_exam, "logistic", person_weights="weight", cluster="school")
    assert largest_difference(found, from_r["logistic_survey"]) < 1e-6
