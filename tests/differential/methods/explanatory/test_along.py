"""DIF along a continuous covariate."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import eirm
from eirm.cli import main
from eirm.methods import EIRM

REFERENCE = Path(__file__).parents[3] / "reference" / "differential"


def wide(frame):
    return eirm.Responses.from_wide(frame, "Q*")


def aging(n, slopes, seed, slope_trend=0.0):
    """Ability rises, bends and spreads with age. Q0 loses a logit from 20 to 60."""
    rng = np.random.default_rng(seed)
    age = rng.uniform(15, 65, n)
    spans = (age - 40) / 40
    ability = rng.normal(spans - spans**2, np.exp(0.3 * spans))
    logits = ability[:, None] * slopes + np.linspace(1, -1, len(slopes))
    logits[:, 0] -= spans
    logits[:, 4] += slope_trend * spans * ability
    scores = 1 * (logits + rng.logistic(size=logits.shape) > 0)
    return pd.DataFrame(scores).add_prefix("Q").assign(age=age)


@cache
def usual():
    frame = aging(3000, np.ones(12), 0, slope_trend=1.5)
    return frame, eirm.dif(wide(frame), along="age", span=(20, 60))


def test_trends_match_glmer():
    expected = json.loads((REFERENCE / "along.json").read_text())
    responses = wide(pd.read_csv(REFERENCE / "along.csv"))
    method = EIRM(common_variance=True)
    result = eirm.dif(responses, along="age", span=20, anchor=["Q1"], method=method)
    assert result.model.llf == pytest.approx(expected["llf"], abs=1e-3)
    assert result.omnibus.statistic == pytest.approx(expected["omnibus"], abs=1e-3)
    assert result.omnibus.df == 5
    assert result.table.estimate[1:].tolist() == pytest.approx(expected["dif"], abs=1e-4)
    assert result.table.se[1:].tolist() == pytest.approx(expected["se"], rel=1e-3)


def test_slopes_and_a_changing_spread_match_direct_maximization():
    frame = aging(900, np.array([1.2, 0.6, 1.0, 1.5, 2.0]), 1)
    frame["age"] = np.digitize(frame["age"], [32, 48])
    result = eirm.dif(wide(frame), along="age", span=1, anchor=["Q3"], method=EIRM(model="2pl"))
    counts = frame.value_counts().reset_index().to_numpy()
    signs, age, nodes = 2 * counts[:, :5] - 1, counts[:, 5], np.linspace(-6, 6, 61)

    def deviance(x):
        easiness, slopes, trends, means = x[:5], x[5:10], np.insert(x[10:14], 3, 0), x[14:16]
        ability = np.append(0, means)[age, None] + np.exp(x[16] * age)[:, None] * nodes
        logits = (easiness + age[:, None] * trends)[..., None] + slopes[:, None] * ability[:, None]
        chances = special.expit(signs[..., None] * logits).prod(axis=1)
        return -counts[:, 6] @ np.log(chances @ special.softmax(-(nodes**2) / 2))

    best = optimize.minimize(deviance, np.repeat([0.0, 1, 0], [5, 5, 7]), tol=1e-3)
    assert result.model.llf == pytest.approx(-best.fun, abs=2e-3)
    assert result.table.estimate.dropna().tolist() == pytest.approx(best.x[10:14], abs=2e-3)


def test_the_search_finds_a_trend_and_a_changing_slope():
    result = usual()[1]
    table = result.table.set_index("item")
    assert result.flagged == ["Q0", "Q4"]
    assert not {"Q0", "Q4"} & set(result.anchor)
    assert table.estimate["Q0"] == pytest.approx(-1, abs=2 * table.se["Q0"])
    assert table.favors["Q0"] == "lower age"
    assert table.slope_pvalue["Q4"] < 1e-6
    assert "a rise from 20 to 60 (as asked)" in str(result)


def test_the_span_scales_the_estimates_and_leaves_the_tests():
    frame, result = usual()
    whole = eirm.dif(wide(frame), along="age", span=(20, 60), anchor=result.anchor).table
    months = frame.assign(age=-12 * frame["age"]).sample(frac=1, random_state=0)
    short = eirm.dif(wide(months), along="age", span=120, anchor=result.anchor).table
    np.testing.assert_allclose(short.estimate, -whole.estimate / 4, atol=1e-4)
    np.testing.assert_allclose(short.statistic, whole.statistic, rtol=5e-3, atol=1e-3)
    assert (whole.grade[0], short.grade[0]) == ("C", "A")


def test_copies_in_a_cluster_and_weights_add_no_information():
    frame = usual()[0][:1200].assign(age=lambda own: own["age"] // 10, school=np.arange(1200))
    options = {"along": "age", "span": 4, "anchor": "all", "cluster": "school"}
    frame["weight"] = 1 + frame["school"] % 2
    weighted = eirm.dif(wide(frame), person_weights="weight", **options).table
    copies = frame.loc[frame.index.repeat(frame["weight"])].reset_index(drop=True)
    columns = ["estimate", "se"]
    np.testing.assert_allclose(
        eirm.dif(wide(copies), **options).table[columns], weighted[columns], atol=1e-4
    )


def test_the_plot_draws_the_flagged_items_lines():
    result = usual()[1]
    ax = eirm.plots.dif_along(result, items="Q0")
    rises = [np.polyfit(*line.get_data(), 1)[0] * 40 for line in ax.lines[:12]]
    assert sorted(rises) == pytest.approx(sorted(result.table.estimate))
    assert ax.get_legend().get_texts()[0].get_text() == "Q0 (C)"


def test_the_command_line_takes_a_covariate(capsys):
    main(["dif", str(REFERENCE / "along.csv"), "--items", "Q*", "--along", "age", "--span", "30"])
    assert "Differential item functioning along age" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"along": "age", "reference": 1}, "leave reference= out"),
        ({"along": "age", "method": "mh"}, "along"),
        ({"along": "age", "span": (60, 20)}, "a lower and a higher value"),
        ({"along": "age", "span": (200, 300)}, "outside the data"),
        ({"along": "age", "covariates": "age"}, "already follows"),
        ({"along": "town"}, "needs numbers"),
        ({"along": "year"}, "Everybody has the same"),
        ({"group": "town", "reference": "a", "span": 3}, "belongs with along="),
        ({"group": "age"}, "along="),
        ({}, "Give group="),
    ],
)
def test_mistakes_are_named(options, message):
    frame = usual()[0][:100].assign(town=["a", "b"] * 50, year=2020)
    with pytest.raises((eirm.OptionError, eirm.DataError), match=message):
        eirm.dif(wide(frame), **options)
