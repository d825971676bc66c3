"""The default's choice of model, crossing curves and differential test functioning."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import eirm
from eirm.differential.methods.explanatory.curves import GroupCurves
from eirm.differential.methods.explanatory.findings.score_curves import dtf
from eirm.differential.methods.explanatory.slopes import choice
from eirm.methods import EIRM

GROUPS = {"group": "group", "reference": "reference"}
REFERENCE = Path(__file__).parents[3] / "reference" / "differential"
NODES = np.linspace(-6, 6, 121)
WEIGHTS = special.softmax(-(NODES**2) / 2)


def exam(scores, focal, **options):
    frame = pd.DataFrame(scores).add_prefix("Q")
    frame["group"] = np.where(focal, "focal", "reference")
    return eirm.Responses.from_wide(frame, "Q*", **options)


def latent(n, slopes, seed, gap=-0.8):
    """Return logits plus logistic noise, who is focal, and the generator."""
    rng, focal = np.random.default_rng(seed), np.arange(n) % 2 == 1
    slopes = np.broadcast_to(slopes, (2, np.shape(slopes)[-1]))[1 * focal]
    easiness = np.linspace(-1.5, 1.5, slopes.shape[1])
    logits = slopes * rng.normal(gap * focal)[:, None] + easiness
    return logits + rng.logistic(size=logits.shape), focal, rng


def reason(result):
    return result.runs["eirm"].findings.notes[0]


@cache
def guessed():
    options = {"model": "3pl", "gap": -1.0, "dif": {"item05": -1.2}, "bundles": 2, "seed": 3}
    responses = eirm.simulate(4000, 16, discrimination=np.tile([1, 1.4, 1.8, 2.2], 4), **options)
    return responses, eirm.dif(responses, **GROUPS)


@cache
def crossing():
    slopes = np.ones((2, 15))
    slopes[:, 7] = 1.8, 0.4
    values, focal, _ = latent(6000, slopes, 0, gap=0)
    return exam(1 * (values > 0), focal)


def test_shared_slopes_match_mirt():
    expected = json.loads((REFERENCE / "slopes.json").read_text())
    responses = eirm.Responses.from_wide(pd.read_csv(REFERENCE / "slopes.csv"), "Q*")
    result = eirm.dif(responses, "group", reference="a", anchor=["Q1"])
    assert reason(result).startswith("2PL model, as the items' slopes differ")
    assert result.model.llf == pytest.approx(expected["llf"], abs=1e-3)
    assert result.table.estimate[1:].tolist() == pytest.approx(expected["dif"], abs=1e-3)
    assert result.table.se[1:].tolist() == pytest.approx(expected["se"], rel=2e-3)
    impact = result.impact.loc["b", "anchor"]
    assert [impact.estimate, impact.sd_focal] == pytest.approx(
        [expected["gap"], expected["sd"]], 1e-3
    )
    difficulties = result.difficulties("sd").xs("a", level="group").difficulty
    assert difficulties.tolist() == pytest.approx(expected["b"], abs=1e-3)


def test_rasch_data_keep_the_rasch_estimates_whatever_their_dif():
    responses = eirm.simulate(
        4000, 20, gap=-1, spread=1.4, dif=np.repeat([-1.2, 0], [6, 14]), seed=1
    )
    auto, rasch = (eirm.dif(responses, **GROUPS, method=m) for m in (EIRM(), EIRM(model="rasch")))
    assert reason(auto).startswith("Rasch model, as")
    columns = ["estimate", "se", "grade"]
    pd.testing.assert_frame_equal(auto.table[columns], rasch.table[columns])


def test_guessing_is_fitted_and_only_the_biased_item_is_flagged():
    responses, result = guessed()
    assert reason(result).startswith("3PL model")
    assert result.flagged == ["item05"]
    assert result.impact.loc["focal", "anchor"].estimate == pytest.approx(-1, abs=0.15)
    table = result.table
    assert ((table.ci_low > 0) | (table.ci_high < 0)).equals(table.pvalue < 0.05)
    rasch = eirm.dif(responses, **GROUPS, method=EIRM(model="rasch")).table
    assert rasch.pvalue.drop(4).min() < 1e-6 < 0.05 / 16 < table.pvalue.drop(4).min()


def test_replications_stay_with_the_rasch_model():
    responses, result = guessed()
    for method in (EIRM(common_variance=True), EIRM(nagq=1)):
        assert reason(eirm.dif(responses, **GROUPS, method=method)).startswith("Rasch model.")
    rasch = eirm.dif(responses, **GROUPS, method=EIRM(model="rasch"))
    pd.testing.assert_frame_equal(result.conquest(), rasch.conquest())


def test_the_reference_and_the_order_of_rows_do_not_matter():
    responses, result = guessed()
    frame = responses.to_wide().sample(frac=1, random_state=0)
    shuffled = eirm.Responses.from_wide(frame, list(responses.items[::-1]))
    other = eirm.dif(shuffled, "group", reference="focal")
    ours, theirs = (
        result.table.set_index("item"),
        other.table.set_index("item").loc[responses.items],
    )
    assert reason(other) == reason(result)
    assert theirs.estimate.tolist() == pytest.approx((-ours.estimate).tolist(), abs=1e-3)
    for column in ("se", "pvalue", "slope_pvalue"):
        assert theirs[column].tolist() == pytest.approx(ours[column].tolist(), abs=2e-3)


def test_refits_follow_the_chosen_model():
    responses, result = guessed()
    row = result.table.set_index("item").loc["item05"]
    assert result.together().estimate.item() == pytest.approx(row.estimate, abs=0.05)
    assert result.omnibus.df == 15
    assert result.without().omnibus.pvalue > 0.01
    bundles = {"biased": ["item05"], "hard": responses.items[8:12]}
    table = eirm.dbf(responses, **GROUPS, bundles=bundles).table
    assert table.estimate[0] == pytest.approx(row.estimate)
    assert table.pvalue[1] > 0.01


def test_the_test_of_a_guessed_item_is_close_to_the_likelihood_ratio():
    options = {"model": "3pl", "gap": -0.8, "dif": {"item2": -1.2}, "discrimination": 1.5}
    responses = eirm.simulate(2500, 7, easiness=np.linspace(-1, 1, 7), seed=1, **options)
    method = EIRM(model="3pl", likelihood_ratio=True)
    table = eirm.dif(responses, **GROUPS, method=method).table
    assert table.statistic.tolist() == pytest.approx(table.lr_statistic.tolist(), rel=0.1, abs=0.1)
    assert (table.estimate[1] / table.se[1]) ** 2 < 0.7 * table.lr_statistic[1]


def test_a_mixed_exam_gets_guessing_item_by_item():
    values, focal, rng = latent(8000, np.tile([1.2, 1.6, 2.2], 5), 1)
    scores = 1 * ((values > 0) | (rng.random(values.shape) < 0.25))
    scores[:, 2] = values[:, 2] > 0
    scores[:, [7, 8]] = np.digitize(values[:, [7, 8]], [-2, -1.6, 1.5])
    scores[:, 10] = values[:, 10] < 0
    result = eirm.dif(exam(scores, focal), **GROUPS)
    assert reason(result).startswith("3PL and graded response model")
    assert "except on 'Q2', 'Q10'." in reason(result)
    assert result.model.params["discrimination:item[Q10]"] < -1
    assert result.flagged == []


def test_a_fair_questionnaire_passes_the_overall_test():
    values, focal, _ = latent(2000, np.linspace(0.7, 2.5, 8), 2)
    responses = exam(np.digitize(values, [-2, -0.5, 0.5, 2]), focal)
    assert eirm.dif(responses, **GROUPS).omnibus.pvalue > 0.05
    assert eirm.dif(responses, **GROUPS, method=EIRM(model="rasch")).omnibus.pvalue < 1e-3


@pytest.mark.parametrize("against", [[2, 6], [1, 2, 3, 6]])
def test_items_that_were_not_reversed_get_opposite_slopes_and_no_flag(against):
    values, focal, _ = latent(1200, np.full(8, 2.0), 3, gap=0.5)
    values[focal, 4] += 1.2
    values[:, against] *= -1
    result = eirm.dif(exam(np.digitize(values, [-2, -0.5, 0.5, 2]), focal), **GROUPS)
    slopes = result.model.params.filter(like="discrimination").to_numpy()
    assert np.flatnonzero(slopes * slopes[0] < 0).tolist() == against
    assert result.flagged == ["Q4"]
    assert result.table.favors[4] == "focal"


def test_past_the_size_limit_the_default_falls_back_and_says_so(monkeypatch):
    def refuse(*_):
        raise eirm.TooLargeError("The model is past the limit.")

    monkeypatch.setattr(choice, "attempt", refuse)
    with pytest.warns(eirm.EirmWarning, match="Rasch model, although .* past its size limit"):
        eirm.dif(guessed()[0], **GROUPS, anchor=["item01", "item02"])
    with pytest.raises(eirm.TooLargeError, match="limit"):
        eirm.dif(guessed()[0], **GROUPS, method=EIRM(model="2pl"))


def test_where_only_guessing_is_too_large_the_slopes_stay(monkeypatch):
    def without_guessing(models, kind, attempt=choice.attempt):
        if models.slopes.guessed.any():
            raise eirm.TooLargeError("The model is past the limit.")
        return attempt(models, kind)

    monkeypatch.setattr(choice, "attempt", without_guessing)
    with pytest.warns(eirm.EirmWarning, match="2PL model is used, as one with guessing is past"):
        assert reason(eirm.dif(guessed()[0], **GROUPS)).startswith("2PL")


def test_bad_options_are_refused():
    with pytest.raises(eirm.OptionError, match="2pl"):
        EIRM(model="4pl")
    with pytest.raises(eirm.OptionError, match="nagq is for the Rasch model"):
        EIRM(model="2pl", nagq=1)
    ordered = eirm.simulate(300, 5, model="pcm", max_scores=2, seed=1)
    with pytest.raises(eirm.OptionError, match="can be guessed"):
        eirm.dif(ordered, **GROUPS, method=EIRM(model="3pl"))


@pytest.mark.parametrize("options", [{}, {"method": EIRM(model="2pl")}, {"cluster": "school"}])
def test_crossing_curves_are_graded_and_leave_the_anchor(options):
    frame = crossing().to_wide().assign(school=np.arange(6000) // 50)
    result = eirm.dif(eirm.Responses.from_wide(frame, "Q*"), **GROUPS, **options)
    row = result.table.iloc[7]
    gap = np.abs(special.expit(1.8 * NODES) - special.expit(0.4 * NODES)) @ WEIGHTS
    assert result.flagged == ["Q7"]
    assert "Q7" not in result.anchor
    assert (row.kind, row.grade) == ("crossing", "C")
    assert pd.isna(row.favors)
    assert row.unsigned_gap == pytest.approx(gap, abs=0.02)
    assert reason(result).startswith("2PL" if "method" in options else "Rasch")


def test_an_items_own_curve_maximizes_its_likelihood_given_the_others():
    responses = crossing()
    model = eirm.dif(responses, **GROUPS).runs["eirm"].findings.model
    scores = responses.scores[1::2]
    fitted, abilities = model.cells.curves[1], model.cells.sds[1] * NODES

    def loss(x):
        easiness, slopes = fitted.easiness[0].copy(), np.ones(15)
        easiness[7], slopes[7] = x
        logits = easiness[:, None] + np.outer(slopes, abilities)
        logs = scores @ logits - np.logaddexp(0, logits).sum(axis=0)
        return -np.log(np.exp(logs) @ WEIGHTS).sum()

    own = model.crossing.fits[1].converged(np.array([7]))
    best = optimize.minimize(loss, [0, 1]).x
    assert [own.easiness.item(), own.slope.item()] == pytest.approx(best, abs=2e-3)


def test_the_test_of_a_slope_holds_its_level():
    tables = [
        eirm.dif(eirm.simulate(1000, 40, gap=-1, spread=1.3, seed=seed), **GROUPS).table
        for seed in range(15)
    ]
    assert 0.025 < (pd.concat(tables).slope_pvalue < 0.05).mean() < 0.075


@pytest.mark.parametrize("graded", [False, True])
def test_derivatives_of_the_curves(graded):
    easiness, slopes = np.array([[1.0, 0.3], [-0.5, -1e4]]), np.array([1.3, 0.8])

    def at(change):
        return GroupCurves(easiness + change, slopes, np.array([0, 0.2]), graded)

    for step, change in enumerate(1e-6 * np.eye(2)[..., None]):
        numeric = (at(change).probabilities(NODES) - at(-change).probabilities(NODES)) / 2e-6
        assert at(0).step_derivatives(NODES)[:, step] == pytest.approx(numeric, abs=1e-8)


def test_signed_dtf_is_the_sum_of_the_items_expected_scores():
    result = guessed()[1]
    row = result.dtf().table.iloc[0]
    assert row.signed == pytest.approx(result.table.expected_score.sum(), abs=1e-4)
    assert row.unsigned_low <= abs(row.signed) <= row.unsigned < row.unsigned_high


def test_the_error_of_dtf_is_the_delta_methods():
    values, focal, rng = latent(1500, np.linspace(1, 2, 5), 4)
    values[focal, 2] -= 1
    scores = 1 * ((values > 0) | (rng.random(values.shape) < 0.2))
    scores[:, 4] = np.digitize(values[:, 4], [0, 2])
    result = eirm.dif(exam(scores, focal), **GROUPS, method=EIRM(model="3pl"), anchor=["Q3"])
    model = result.runs["eirm"].findings.model
    cells, estimates = model.cells, model.cells.fit.estimates

    def middle_of_curve(change):
        fit = replace(cells.fit, estimates=replace(estimates, values=estimates.values + change))
        return dtf(replace(cells, fit=fit), None, model.anchor, False).curves.iloc[60]

    middle = middle_of_curve(0)
    steps = 1e-6 * np.eye(len(estimates.values))
    gradient = np.array([middle_of_curve(step).difference - middle.difference for step in steps])
    se = np.sqrt(gradient @ estimates.covariance @ gradient) / 1e-6
    assert (middle.ci_high - middle.difference) / 1.959964 == pytest.approx(se, rel=1e-3)


def test_crossing_curves_cancel_in_signed_dtf_alone():
    row = eirm.dif(crossing(), **GROUPS).dtf().table.iloc[0]
    gap = np.abs(special.expit(1.8 * NODES) - special.expit(0.4 * NODES)) @ WEIGHTS
    assert row.ci_low < 0 < row.ci_high
    assert 0 < row.unsigned_low < gap < row.unsigned_high


def test_a_fair_item_that_leaves_the_anchor_by_chance_is_no_dtf():
    results = [eirm.dif(eirm.simulate(1000, 30, seed=seed), **GROUPS) for seed in range(12)]
    assert sum(len(result.anchor) < 30 for result in results) > 3
    assert sum(result.dtf().table.pvalue.item() < 0.05 for result in results) <= 1


@pytest.mark.parametrize("model", ["2pl", "3pl"])
def test_dtf_is_the_gap_between_the_true_test_curves(model):
    slopes, easiness = np.linspace(1, 2, 6), np.linspace(1, -0.5, 6)
    dif, chance = np.array([0, 0, 0, -0.9, 0.4, -0.6]), 0.2 * (model == "3pl")
    items = {"discrimination": slopes, "easiness": easiness, "guessing": chance, "dif": dif}
    responses = eirm.simulate(200_000, 6, gap=-0.5, spread=1.2, seed=1, **items)
    result = eirm.dif(responses, **GROUPS, method=EIRM(model=model), anchor=responses.items[:3])
    logits = np.outer(1.2 * NODES - 0.5, slopes) + easiness
    gap = (1 - chance) * (special.expit(logits + dif) - special.expit(logits)).sum(axis=1)
    row = result.dtf().table.iloc[0]
    assert row.se < 0.006
    assert row.signed == pytest.approx(gap @ WEIGHTS, abs=3 * row.se)
    assert row.unsigned == pytest.approx(np.abs(gap) @ WEIGHTS, abs=3 * row.se)


def test_clustered_tests_take_their_degrees_of_freedom_from_the_smaller_group():
    frame = eirm.simulate(1000, 6, seed=1).to_wide().assign(school=np.arange(1000) // 25)
    frame["group"] = np.where(frame.school < 4, "focal", "reference")
    responses = eirm.Responses.from_wide(frame, "item?")
    with pytest.warns(eirm.EirmWarning, match="only 4 clusters"):
        table = eirm.dif(responses, **GROUPS, cluster="school", anchor="all").table
    df = (1 / 4 + 1 / 36) ** 2 / (1 / 4**3 + 1 / 36**3) - 1
    t = table.estimate / table.se
    assert table.pvalue.tolist() == pytest.approx(2 * special.stdtr(df, -t.abs()))
    assert ((table.ci_high - table.estimate) / table.se).tolist() == pytest.approx(
        [special.stdtrit(df, 0.975)] * 6
    )


def test_small_groups_show_no_dif_that_is_not_there():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(13), [2500, *[12] * 12])
    ability = rng.normal(size=len(group)) - 0.6 * (group > 0)
    slopes = rng.permutation(np.linspace(0.7, 2.2, 16))
    logits = slopes * (ability[:, None] + np.linspace(1.5, -1.5, 16))
    scores = 1 * (rng.random(logits.shape) < 0.22 + 0.78 * special.expit(logits))
    fair = eirm.Responses.from_wide(pd.DataFrame(scores).add_prefix("Q").assign(g=group), "Q*")
    pvalues = eirm.dif(fair, "g", reference=0).table[["pvalue", "slope_pvalue"]]
    assert (pvalues.min() > 0.05 / pvalues.count()).all()


def test_a_random_weight_without_variance_under_guessing():
    biased = eirm.simulate(500, 6, model="3pl", dif={"item3": -1}, seed=3)
    result = eirm.dif(biased, **GROUPS, method=EIRM(model="3pl"))
    row = result.random_weights(items="item3").iloc[0]
    assert row[["sd", "statistic", "df", "pvalue", "status"]].tolist() == [0, 0, 1, 1, "ok"]
