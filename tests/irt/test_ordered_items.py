"""Graded, partial credit and mixed tests; the references are from reference/irt/make_scored.R."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import eirm
from eirm import DataError, EirmWarning, OptionError, Responses
from eirm.methods import IRTLR

FOLDER = Path(__file__).parents[1] / "reference" / "irt"
MIRT = json.loads((FOLDER / "mirt_scored.json").read_text())
MIXED = {"item1:item3": "3pl", "item4:item6": "grm", "item7, item8": "gpcm"}
MODELS = {"grm": "grm", "gpcm": "gpcm", "mixed": MIXED}
GROUPS = {"group": "group", "reference": "A"}
STEPS = ["b1", "b2", "b3", "b4"]


def frame():
    return pd.read_csv(FOLDER / "scored.csv")


@cache
def exam():
    return Responses.from_wide(frame(), "item*")


@cache
def fit(name, **options):
    return eirm.fit_irt(exam(), MODELS[name], priors=None, **options)


def thresholds(items, end=""):
    values = items[[step + end for step in STEPS]].to_numpy().ravel()
    return values[~np.isnan(values)]


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("groups", [{}, GROUPS])
def test_estimates_and_errors_match_mirt(name, groups):
    model, theirs = fit(name, **groups), MIRT[f"{name} groups" if groups else name]
    assert model.converged
    assert model.llf == pytest.approx(theirs["llf"], abs=1e-3)
    assert list(model.items.a) == pytest.approx(theirs["a"], abs=2e-3)
    assert thresholds(model.items) == pytest.approx(theirs["b"], abs=2e-3)
    assert list(model.items.a_se) == pytest.approx(theirs["a_se"], rel=0.01)
    assert thresholds(model.items, "_se") == pytest.approx(theirs["b_se"], rel=0.01)
    for column in ("mean", "mean_se", "sd", "sd_se") if groups else ():
        assert model.groups[column]["B"] == pytest.approx(theirs[column], rel=0.01)


@pytest.mark.parametrize("name", MODELS)
def test_likelihood_ratio_matches_mirt(name):
    method = IRTLR(model=MODELS[name], priors=None)
    result = eirm.dif(exam(), **GROUPS, method=method, anchor="all")
    row = result.table.set_index("item").loc["item4"]
    gain = MIRT[f"{name} free"]["llf"] - MIRT[f"{name} groups"]["llf"]
    assert (row.statistic, row.df) == pytest.approx((2 * gain, 4), abs=2e-3)
    assert row.favors == "B"
    free = eirm.fit_irt(exam(), MODELS[name], priors=None, **GROUPS, free={"item4": None})
    difference = free.differences().loc["B", "item4"]
    assert list(row[["estimate", "se"]]) == pytest.approx(
        list(difference[["delta_b", "delta_b_se"]]), rel=1e-3
    )
    assert eirm.anova(fit(name, **GROUPS), free).tests[0].df == 4


@pytest.mark.parametrize(("name", "family"), [("grm", "cumulative"), ("gpcm", "adjacent")])
def test_preset_is_the_model_of_fit(name, family):
    formula = "response ~ 0 + item:step + (1|person)"
    general = eirm.fit(formula, exam(), family=family, discrimination="0 + item")
    preset = fit(name)
    assert (preset.llf, preset.aic, preset.bic) == pytest.approx(
        (general.llf, general.aic, general.bic)
    )
    for member in ("abilities", "difficulties", "predict", "residuals"):
        ours, theirs = getattr(preset, member)(), getattr(general, member)()
        assert ours.index.equals(theirs.index)
        assert ours.to_numpy() == pytest.approx(theirs.to_numpy(), abs=1e-3)


def test_mixed_test_is_predicted_and_scored_by_each_items_own_curve():
    model, z = fit("mixed", **GROUPS), np.linspace(-8, 8, 321)
    items, (mean, sd) = model.items, model.groups.loc["B", ["mean", "sd"]]

    def chances(item):
        row = items.loc[item]
        eta = row.a * (mean + sd * z - row[STEPS].dropna().to_numpy(float)[:, None])
        if row.model == "gpcm":
            return special.softmax(np.vstack([0 * z, eta.cumsum(axis=0)]), axis=0)
        reached = row.c + (1 - row.c) * special.expit(eta)
        return -np.diff(np.vstack([1 + 0 * z, reached, 0 * z]), axis=0)

    prior = special.softmax(-(z**2) / 2)
    rows = pd.DataFrame({"item": items.index, "group": "B"})
    expected = [np.arange(len(p)) @ p @ prior for p in map(chances, items.index)]
    assert list(model.predict(rows, effects="marginal")) == pytest.approx(expected, abs=1e-6)
    rows = rows.assign(person="new", response=[1, 0, 1, 2, 0, 3, 1, 2])
    posterior = prior * np.prod([chances(r.item)[r.response] for r in rows.itertuples()], axis=0)
    eap = mean + sd * posterior @ z / posterior.sum()
    assert model.abilities(data=rows).ability["new"] == pytest.approx(eap, abs=1e-5)
    curves = model.measurement().probabilities(mean + sd * z)[1]
    for position, item in enumerate(items.index):
        assert curves[position, : len(chances(item))] == pytest.approx(chances(item), abs=1e-9)
    drawn = model.simulate(20, seed=1).mean(axis=1).groupby("item").mean()
    fitted = model.predict(effects="marginal").groupby("item").mean()
    assert list(drawn) == pytest.approx(list(fitted), abs=0.04)


def test_scores_from_one_and_a_long_frame_give_the_same_fit():
    long = frame().rename_axis("id").reset_index().melt(["id", "group"], var_name="question")
    long = long.dropna().sample(frac=1, random_state=1).assign(value=lambda d: d.value + 1)
    with pytest.warns(EirmWarning, match="with no 0"):
        model = eirm.fit_irt(long, "grm", **GROUPS, person="id", item="question", response="value")
    plain = fit("grm", **GROUPS)
    assert model.llf == pytest.approx(plain.llf)
    assert thresholds(model.items.sort_index()) == pytest.approx(thresholds(plain.items), abs=1e-4)
    assert model.items.scores["item5"] == "1 2 3"
    assert model.simulate(seed=1).min().item() == 1
    assert model.predict(long).mean() == pytest.approx(plain.predict().mean(), abs=1e-4)
    pd.testing.assert_frame_equal(model.abilities(data=long), model.abilities())


@pytest.mark.parametrize("name", ["grm", "gpcm"])
@pytest.mark.parametrize(("score", "to"), [(3, 2), (1, 2), (0, 1)])
def test_a_score_that_one_group_never_gave(name, score, to):
    wide = frame()
    wide.loc[(wide.group == "B") & (wide.item4 == score), "item4"] = to
    with pytest.warns(EirmWarning, match="not used in this group: 'item4'"):
        model = eirm.fit_irt(
            Responses.from_wide(wide, "item*"), name, **GROUPS, free={"item4": None}
        )
    # The limit is a fit in which the group has an item of its own, with a category less.
    own = wide.item4.where(wide.group == "B").rank(method="dense") - 1
    apart = wide.assign(item4=wide.item4.where(wide.group == "A"), item9=own)
    limit = eirm.fit_irt(Responses.from_wide(apart, "item*"), name, **GROUPS)
    row = model.items.loc["B", "item4"]
    assert model.converged
    if name == "grm" or score != 1:
        assert model.llf == pytest.approx(limit.llf, abs=1e-4)
    if score == 1:
        assert row.b1 == row.b2 if name == "grm" else (row.b1, row.b2) == (np.inf, -np.inf)
    else:
        assert row["b3" if score else "b1"] == (np.inf if score else -np.inf)


def test_b_free_in_all_items_is_centred():
    centred, anchored = (fit("grm", **GROUPS, free="b", anchor=a) for a in (None, "item1"))
    steps = centred.differences()[[f"delta_{step}" for step in STEPS]]
    assert np.nanmean(steps) == pytest.approx(0, abs=1e-8)
    assert centred.llf == pytest.approx(anchored.llf, abs=1e-4)
    assert "the same mean b in each group" in repr(centred)


def test_default_priors_are_on_the_3pl_items_only():
    model = eirm.fit_irt(exam(), MIXED)
    a, c = model.items.a[:3], model.items.c[:3]
    expected = stats.norm(0, 0.5).logpdf(np.log(a)).sum() + stats.beta(5, 17).logpdf(c).sum()
    assert model.likelihood.log_prior == pytest.approx(expected)


def test_a_bank_keeps_its_formats_and_a_score_that_nobody_reaches(tmp_path):
    bank, wide = fit("mixed", **GROUPS), frame()
    focal = wide[wide.group == "B"]
    bank.items.to_csv(tmp_path / "bank.csv")
    for fixed in (bank, pd.read_csv(tmp_path / "bank.csv")):
        linked = eirm.fit_irt(Responses.from_wide(focal, "item*"), "grm", fixed=fixed)
        assert list(linked.params) == pytest.approx(list(bank.params.iloc[-2:]), abs=1e-4)
    weak = Responses.from_wide(focal[focal.item6 != 4], ["item4", "item6", "item7"])
    linked = eirm.fit_irt(weak, fixed=bank)
    assert linked.items.b4["item6"] == pytest.approx(bank.items.b4["item6"])
    with pytest.raises(DataError, match="fixed with the scores"):
        eirm.fit_irt(
            Responses.from_wide(focal[["item4", "item6"]] + 1, max_score=5), "grm", fixed=bank
        )


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        ({"item1:item3": "3pl"}, {}, "'item4'.* no format"),
        ({"item*": "grm", "item1": "3pl"}, {}, "'item1' two formats"),
        ("grm", {"fixed": {"b": {"item5": [0.0]}}}, "takes 2 fixed b"),
        ("grm", {"fixed": {"b": {"item5": [1.0, 0.0]}}}, "must rise"),
        ("gpcm", {"priors": {"c": (5, 17)}}, "prior"),
    ],
)
def test_bad_options(model, options, words):
    with pytest.raises(OptionError, match=words):
        eirm.fit_irt(exam(), model, **options)
