import itertools
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference.checks.expected import EXPECTED, measurement, mirt_measurement, responses
from scipy import stats

import eirm
from eirm.diagnostics import tables
from eirm.diagnostics.curves import tabulate

FITS = [
    ("binary", "Rasch"),
    ("binary", "2PL"),
    ("graded", "Rasch"),
    ("graded", "gpcm"),
    ("sparse", "Rasch"),
]


def from_mirt(name, model):
    return mirt_measurement(responses(name).scores, EXPECTED[name][model], model)


@pytest.mark.parametrize(("name", "model"), FITS)
def test_s_x2_matches_mirt(name, model):
    table, theirs = eirm.item_fit(from_mirt(name, model)).table, EXPECTED[name][model]["items"]
    assert_allclose(table["statistic"], theirs["S_X2"], rtol=1e-5)
    # mirt takes a degree of freedom from every Rasch item for the slope that they all share.
    assert (table["df"] - (model == "Rasch")).tolist() == theirs["df.S_X2"]
    if model != "Rasch":
        assert_allclose(table["rmsea"], theirs["RMSEA.S_X2"], atol=1e-5)
        assert_allclose(table["pvalue"], theirs["p.S_X2"], atol=1e-5)


# mirt raises variances below 0.003 to that value, which these fits never reach.
@pytest.mark.parametrize(("name", "model"), [FITS[0], *FITS[2:4]])
def test_mean_squares_match_mirt(name, model):
    table, theirs = eirm.item_fit(from_mirt(name, model)).table, EXPECTED[name][model]["items"]
    for kind in ("infit", "outfit"):
        assert_allclose(table[kind], theirs[kind], atol=1e-5)


@pytest.mark.parametrize("slope", [1.3, np.array([0.6, 1.0, 2.0, 1.4])])
def test_expected_counts_match_enumeration_with_gaps_groups_and_own_priors(slope):
    rng, top = np.random.default_rng(0), np.array([1, 2, 1, 2])
    scores = np.where(rng.random((40, 4)) < 0.25, -1, rng.integers(0, top + 1, (40, 4)))
    intercepts = np.where(np.arange(2) < top[:, None], rng.normal(size=(2, 4, 2)), np.nan)
    own = {"prior_mean": rng.normal(size=40), "prior_sd": rng.uniform(0.6, 1.5, 40)}
    m = measurement(scores, slope, intercepts, group=rng.integers(2, size=40), **own)
    nodes = np.linspace(-12, 12, 481)
    p, expected = m.probabilities(nodes), np.zeros((2, 7, 3, 4))
    for person, row in enumerate(scores):
        items = np.flatnonzero(row >= 0)
        total, possible, group = row[items].sum(), top[items].sum(), m.group[person]
        if 0 < total < possible:
            prior = stats.norm.pdf(nodes, m.prior_mean[person], m.prior_sd[person])
            joint = np.zeros((3, 4))
            for pattern in itertools.product(*map(range, top[items] + 1)):
                if sum(pattern) == total:
                    joint[pattern, items] += p[group, items, pattern].prod(axis=0) @ prior
            expected[group, round(total * 6 / possible)] += joint / joint[:, items[0]].sum()
    assert_allclose(tables.by_total(tabulate(m)).expected, expected, atol=1e-5)


def test_bilog_statistic_matches_its_definition():
    m = from_mirt("binary", "2PL")
    nodes = np.linspace(-8, 8, 321)
    posterior = m.probabilities(nodes)[0, np.arange(12), m.scores].prod(axis=1)
    posterior *= stats.norm.pdf(nodes)
    eap = (posterior @ nodes / posterior.sum(axis=1)).round(9)
    edges = np.sort(eap)[np.arange(1, 9) * 399 // 9]
    groups = [np.searchsorted(edges, eap) == k for k in range(9)]
    right = np.array([m.scores[g].sum(axis=0) for g in groups])
    n = np.array([[g.sum()] for g in groups])
    e = n * m.probabilities(np.array([eap[g].mean() for g in groups]))[0, :, 1].T
    full = np.minimum(e, n - e).min(axis=0) >= 2
    assert 2 <= full.sum() < 12
    g2 = stats.power_divergence([right, n - right], [e, n - e], lambda_="log-likelihood")[0]
    table = eirm.item_fit(m, method="bilog").table
    assert_allclose(table["statistic"][full], g2.sum(axis=0)[full], rtol=1e-4)
    assert (table["df"][full] == 9).all()
    assert (table["df"][~full] < 9).all()


@pytest.mark.parametrize(
    ("design", "fitting"),
    [
        ({}, {}),
        ({"booklets": 6}, {}),
        ({"missing": 0.3}, {}),
        ({"gap": -1.0, "spread": 1.4}, {"group": "group", "reference": "reference"}),
    ],
)
def test_a_true_model_is_rejected_at_about_the_nominal_rate(design, fitting):
    exams = (eirm.simulate(1500, 30, model="2pl", seed=seed, **design) for seed in range(3))
    fits = (eirm.fit_irt(exam, "2pl", **fitting) for exam in exams)
    table = pd.concat([eirm.item_fit(fit, mean_squares=False).table for fit in fits])
    assert abs(table["statistic"].sum() / table["df"].sum() - 1) < 0.12
    assert (table["pvalue"] < 0.05).mean() < 0.11


@pytest.mark.parametrize("method", ["s_x2", "bilog"])
def test_a_flat_item_stands_out(method):
    exam = eirm.simulate(3000, 24, discrimination=[0.1] + [1.2] * 23, booklets=3, seed=1)
    result = eirm.item_fit(eirm.fit_irt(exam, "1pl"), method=method)
    table, first = result.table, exam.items[0]
    assert table["rmsea"].idxmax() == table["infit"].idxmax() == first
    assert table["n"].tolist() == (exam.scores >= 0).sum(axis=0).tolist()
    assert_allclose(table["pvalue_adj"], stats.false_discovery_control(table["pvalue"]))
    curve = result.proportions[result.proportions["item"] == first]
    slopes = [np.polyfit(curve["level"], curve[x], 1, w=curve["n"])[0] for x in curve.columns[-2:]]
    assert slopes[1] > 3 * abs(slopes[0])


def test_groups_with_their_own_curves_add_their_statistics():
    m = from_mirt("binary", "2PL")
    intercepts = np.random.default_rng(0).normal(size=(2, 12, 1))
    group, slope = np.arange(400) % 2, np.linspace(0.8, 1.5, 12)
    both = eirm.item_fit(measurement(m.scores, slope, intercepts, group=group)).table
    parts = [measurement(m.scores[group == g], slope, intercepts[g]) for g in range(2)]
    apart = sum(eirm.item_fit(part).table[["statistic", "df", "difficulty"]] for part in parts)
    assert_allclose(both[["statistic", "df"]].astype(float), apart.iloc[:, :2].astype(float))
    assert_allclose(both["difficulty"], apart["difficulty"] / 2)


@pytest.mark.parametrize("method", ["s_x2", "bilog"])
def test_row_order_and_the_scale_of_weights_do_not_matter(method):
    m = from_mirt("graded", "gpcm")
    changed = replace(m, stored_scores=m.scores[::-1], weights=np.full(400, 37.0))
    before, after = (eirm.item_fit(x, method=method).table for x in (m, changed))
    pd.testing.assert_frame_equal(after, before)


def test_unequal_weights_keep_the_statistic_near_its_degrees_of_freedom():
    easiness = np.linspace(-1.5, 1.5, 40)
    scores = eirm.simulate(6000, 40, easiness=easiness, seed=1).scores
    weights = np.random.default_rng(0).uniform(0, 90, 6000)
    table = eirm.item_fit(measurement(scores, 1.0, easiness[:, None], weights=weights)).table
    assert abs(table["statistic"].sum() / table["df"].sum() - 1) < 0.12


def test_items_that_cannot_be_tested_have_a_status_and_no_number():
    scores = eirm.simulate(300, 8, seed=1).scores.copy()
    scores[:, 0], scores[:, 1], scores[0] = 1, -1, -1
    with pytest.warns(eirm.EirmWarning):
        fit = eirm.fit_irt(eirm.Responses.from_wide(scores), "1pl")
    result = eirm.item_fit(fit)
    assert result.table["status"].tolist() == ["constant", "no responses"] + ["ok"] * 6
    assert result.table[["statistic", "pvalue", "rmsea", "infit"]].head(2).isna().all(axis=None)
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    short = eirm.fit_irt(eirm.simulate(300, 3, seed=1), "2pl")
    assert set(eirm.item_fit(short).table["status"]) == {"too few score levels"}


def test_a_total_that_the_model_rules_out_is_counted():
    scores = eirm.simulate(200, 60, easiness=3, discrimination=0.2, seed=1).scores.copy()
    scores[0] = np.arange(60) == 0
    m = measurement(scores, np.linspace(0.1, 0.3, 60), np.full((60, 1), 3.0))
    assert eirm.item_fit(m).notes[-1].endswith("rules out: 1.")


def test_size_limits():
    scores = np.random.default_rng(0).integers(2, size=(4, 1500))
    with pytest.raises(eirm.TooLargeError, match="bilog"):
        eirm.item_fit(measurement(scores, np.linspace(1, 2, 1500), np.zeros((1500, 1))))
    with pytest.raises(eirm.TooLargeError, match="70 sets of persons"):
        eirm.item_fit(measurement(scores, 1.0, np.zeros((70, 1500, 1))))


def test_refusals():
    with pytest.raises(eirm.OptionError, match="bilog"):
        eirm.item_fit(from_mirt("binary", "2PL"), method="bilogg")
    for check in (eirm.item_fit, eirm.person_fit, eirm.q3):
        with pytest.raises(eirm.DataError, match="Fit a model first"):
            check(responses("binary"))


def test_fit_and_fit_irt_give_the_same_table_for_the_same_model():
    exam = eirm.simulate(600, 16, booklets=4, seed=1)
    mixed = eirm.item_fit(eirm.fit("response ~ 0 + item + (1|person)", exam)).table
    direct = eirm.item_fit(eirm.fit_irt(exam, "1pl")).table
    pd.testing.assert_frame_equal(mixed, direct, atol=1e-3, check_index_type=False)


@pytest.mark.parametrize(
    ("design", "formula", "options"),
    [
        ({"dif": {0: 1.5}, "gap": -1.0}, "item * group", {}),
        ({"covariates": {"ses": 0.8}}, "0 + item + ses", {"link": "probit"}),
        ({"model": "pcm"}, "0 + item:step", {"family": "adjacent"}),
    ],
)
def test_mixed_models_that_hold_are_not_rejected(design, formula, options):
    exam = eirm.simulate(1000, 20, seed=1, **design)
    table = eirm.item_fit(eirm.fit(f"response ~ {formula} + (1|person)", exam, **options)).table
    assert abs(table["statistic"].sum() / table["df"].sum() - 1) < 0.2
    assert table["pvalue_adj"].min() > 0.05


@pytest.mark.parametrize("check", [eirm.item_fit, eirm.person_fit, eirm.q3])
def test_a_model_that_measures_no_ability_is_refused(check):
    fitted = from_mirt("binary", "2PL")
    flat = replace(fitted, probabilities=lambda ability: fitted.probabilities(0 * ability))
    with pytest.raises(eirm.NotIdentifiedError, match="flat"):
        check(flat)
    with pytest.raises(eirm.NotIdentifiedError, match="no finite mean and SD"):
        check(replace(fitted, prior_sd=fitted.prior_sd * np.inf))


@pytest.mark.parametrize("method", ["s_x2", "bilog"])
def test_one_group_with_flat_curves_leaves_the_other_its_mean_squares(method):
    fitted = from_mirt("binary", "2PL")
    group = np.arange(len(fitted.persons)) % 2
    both = replace(
        fitted,
        groups=pd.Index(["steep", "flat"]),
        group=group,
        difficulties=np.tile(fitted.difficulties, (2, 1)),
        probabilities=lambda at: np.concatenate([fitted.probabilities(x) for x in (at, 0 * at)]),
    )
    alone = replace(fitted, stored_scores=np.where(group[:, None] == 0, fitted.scores, np.int8(-1)))
    expected = eirm.item_fit(alone, method=method).table["infit"]
    assert_allclose(eirm.item_fit(both, method=method).table["infit"], expected)
