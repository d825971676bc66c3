import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import eirm
from eirm.methods import EIRM, IRTLR

GROUPS = {"group": "group", "reference": "reference"}
EASINESS = np.linspace(-2, 2, 24)


@cache
def analysis(tilt=0.0, method="mh", gap=-1.0):
    options = {"guessing": 0.2, "gap": gap, "bundles": ["x", "y"] * 12, "seed": 2}
    exam = eirm.simulate(4000, 24, easiness=EASINESS, dif=-tilt * EASINESS, **options)
    return eirm.dif(exam, **GROUPS, method=method, anchor="all")


def test_guessing_is_called_an_artefact():
    found = eirm.difficulty_dif(
        analysis(method=("mh", EIRM(model="rasch"))), replications=40, seed=1
    )
    for method in ("mh", "eirm"):
        row, band = (t.set_index("method").loc[method] for t in (found.table, found.band))
        assert row.r > 0.4
        assert row.null_r_low < row.r < row.null_r_high
        assert row.verdict == "as in exams without DIF"
        assert row.direction == "harder items favour focal, easier reference"
        assert band.fitted.between(band.null_low, band.null_high).mean() > 0.8
    assert "null_pvalue" in repr(pickle.loads(pickle.dumps(found)))


def test_a_planted_relation_is_found():
    row = eirm.difficulty_dif(analysis(0.25), replications=40, seed=1).table.iloc[0]
    assert row.verdict == "unlike exams without DIF"
    assert row.slope > row.null_slope_high


def test_lines_match_scipy_for_each_form_and_item_type():
    found = eirm.difficulty_dif({"A": analysis(), "B": analysis(0.25)}, by="bundle", replications=0)
    assert list(found.table.form + found.table.item_type) == [
        "Aall",
        "Ax",
        "Ay",
        "Ball",
        "Bx",
        "By",
    ]
    row, items = found.table.iloc[4], found.items.query("form == 'B' and item_type == 'x'")
    line, r = (
        stats.linregress(items.difficulty, items.dif),
        stats.pearsonr(items.difficulty, items.dif),
    )
    margin = stats.t.ppf(0.975, 10) * line.stderr
    assert (row.r, row.r_low, row.r_high) == pytest.approx((r.statistic, *r.confidence_interval()))
    assert (row.slope_low, row.intercept, row.pvalue) == pytest.approx(
        (line.slope - margin, line.intercept, line.pvalue)
    )
    assert (row.rank_r, row.rank_pvalue) == pytest.approx(
        tuple(stats.spearmanr(items.difficulty, items.dif))
    )
    assert "not checked" in row.verdict


@pytest.mark.parametrize(
    ("outlier", "verdict"), [(0.0, "not significant"), (3.0, "rests on a few items")]
)
def test_two_wild_items_make_no_relation(outlier, verdict):
    dif = 0.1 * (-1.0) ** np.arange(24)
    dif[:2] += outlier
    result = replace(analysis(), table=analysis().table.assign(estimate=dif))
    row = eirm.difficulty_dif(result, replications=0).table.iloc[0]
    assert (row.pvalue < 0.05) == (outlier > 0)
    assert row.verdict.startswith(verdict)
    assert pd.isna(row.direction)


def test_proportion_turns_the_sign_but_not_the_words():
    logit, share, b = (
        eirm.difficulty_dif(analysis(0.25), difficulty=name, replications=0).table.iloc[0]
        for name in ("logit", "proportion", "3pl")
    )
    assert share.r < 0 < min(logit.r, b.r)
    assert share.direction == logit.direction == b.direction


def test_several_methods_groups_and_measures():
    exam = eirm.simulate(900, 6, model="2pl", groups=3, seed=1)
    result = eirm.dif(exam, **GROUPS, method=[IRTLR(model="2pl"), "std"], anchor="all")
    table = eirm.difficulty_dif(result, measure=["estimate", "delta_a"], replications=0).table
    assert len(table) == 8
    assert list(table.r.isna()) == list((table.method == "std") & (table.measure == "delta_a"))


def test_partial_credit_gets_a_line_and_a_reason_for_no_band():
    result = eirm.dif(eirm.simulate(400, 6, model="pcm", seed=1), **GROUPS, method="std")
    with pytest.warns(eirm.EirmWarning, match="No exams were simulated"):
        row = eirm.difficulty_dif(result).table.iloc[0]
    assert np.isfinite(row.r)
    assert np.isnan(row.null_pvalue)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"difficulty": "b"}, "'3pl'"),
        ({"measure": "grade"}, "measure"),
        ({"replications": 10}, "40"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(eirm.OptionError, match=words):
        eirm.difficulty_dif(analysis(), **options)
    with pytest.raises(eirm.OptionError, match=r"eirm\.dif"):
        eirm.difficulty_dif(analysis().table)
