"""The explanatory method on simulated exams."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, special, stats

import eirm
from eirm.differential.anchoring.robust import robust_anchor
from eirm.errors import DataError, EirmWarning, OptionError, TooLargeError
from eirm.methods import EIRM


def dif(responses, **options):
    return eirm.dif(responses, "group", **{"reference": "reference"} | options)


def dbf(responses, **options):
    return eirm.dbf(responses, "group", **{"reference": "reference", "bundles": "bundle"} | options)


def changed(exam, *changes):
    """Set the scores of some (persons, items) to a value."""
    scores = exam.scores.copy()
    for persons, items, value in changes:
        scores[persons, items] = value
    persons = exam.person_properties.reset_index(drop=True)
    return eirm.Responses.from_wide(scores, list(exam.items), person_properties=persons)


@pytest.fixture(scope="module")
def exam():
    options = {"bundles": 3, "covariates": {"ses": 0.5}, "schools": 40, "seed": 3}
    return eirm.simulate(1500, 9, gap=-0.5, spread=1.3, dif={"item3": -1.0}, **options)


@pytest.fixture(scope="module")
def result(exam):
    return dif(exam)


def test_swapping_the_groups_changes_signs_only(exam, result):
    swapped = dif(exam, reference="focal")
    assert swapped.anchor == result.anchor
    assert_allclose(swapped.table["estimate"], -result.table["estimate"], atol=1e-6)
    assert_allclose(swapped.table[["se", "pvalue"]], result.table[["se", "pvalue"]], rtol=1e-4)
    assert swapped.table[["grade", "favors"]].equals(result.table[["grade", "favors"]])


def test_the_anchor_and_some_items_give_the_same_rows(exam, result):
    assert result.flagged == ["item3"]
    assert "item3" not in result.anchor
    some = dif(exam, anchor=result.anchor, items=["item3", "item5"]).table
    pd.testing.assert_frame_equal(some, result.table.iloc[[2, 4]].reset_index(drop=True))


def test_a_result_survives_pickling_and_reruns(result):
    copy = pickle.loads(pickle.dumps(result))
    assert repr(copy) == repr(result)
    assert "Overall test" in repr(copy)
    assert result.without().flagged == []
    assert np.diff(result.consequences(0.5).loc["focal", ["gap", "gap_after"]]) > 0


def test_impact_and_difficulties_agree_with_the_table(result):
    gap = result.impact.loc["focal", "estimate"]
    assert gap["all"] - gap["anchor"] == pytest.approx(result.table["estimate"].mean())
    assert gap["all"] < gap["unflagged"]
    by_group = result.difficulties()["difficulty"].unstack()
    assert_allclose(by_group["reference"] - by_group["focal"], result.table["estimate"], atol=1e-9)


def test_the_expected_score_is_an_integral_over_focal_abilities(result):
    mean, sd = result.impact.loc[("focal", "anchor"), ["estimate", "sd_focal"]]
    reference, focal = result.difficulties().loc["item3", "difficulty"]

    def gain(x):
        return (special.expit(x - focal) - special.expit(x - reference)) * stats.norm.pdf(
            x, mean, sd
        )

    expected = integrate.quad(gain, -15, 15)[0]
    assert result.table["expected_score"][2] == pytest.approx(expected, abs=1e-6)


def test_covariates_weights_and_clusters(exam, result):
    adjusted = dif(exam, covariates="ses", anchor=result.anchor)
    assert adjusted.covariate_effects.loc["ses", "estimate"] == pytest.approx(0.5, abs=0.12)
    assert_allclose(adjusted.table["expected_score"], result.table["expected_score"], atol=2e-3)
    counts = np.arange(exam.n_persons) % 3 + 1
    weighted = exam.with_properties({"w": counts})
    weighted = dif(weighted, person_weights="w", cluster="school", anchor="all")
    repeated = dif(exam.select(np.repeat(np.arange(exam.n_persons), counts)), anchor="all")
    assert_allclose(weighted.table["estimate"], repeated.table["estimate"], atol=1e-5)
    assert weighted.table["se"].mean() > 1.3 * repeated.table["se"].mean()
    assert weighted.omnibus.name.startswith("Wald")
    assert weighted.omnibus.pvalue < 0.001
    with pytest.raises(OptionError, match="not chi-square"):
        dif(exam, cluster="school", method=EIRM(likelihood_ratio=True))


def test_likelihood_ratios_are_near_wald(exam):
    table = dif(exam, method=EIRM(likelihood_ratio=True)).table
    assert_allclose(table["lr_statistic"], table["statistic"], rtol=0.05, atol=1e-3)


def test_items_without_a_finite_estimate(exam):
    exam = exam.select(np.arange(0, exam.n_persons, 5))
    focal = np.asarray(exam.groups("group") == "focal")
    awkward = changed(exam, (focal, 0, 1), (slice(None), 1, 1), (focal, 8, -1))
    found = dif(awkward, anchor="all")
    table = found.table
    assert table["status"][[1, 8]].tolist() == ["everyone gave the same answer", "not administered"]
    assert table["estimate"][0] == table["ci_high"][0] == np.inf
    assert 0 < table["ci_low"][0] < np.inf
    assert (table["grade"][0], table["pvalue"][0] < 1e-6) == ("C", True)
    assert table["estimate"][2:8].sum() == pytest.approx(0, abs=1e-9)
    assert found.omnibus.df == 6
    assert dif(awkward, anchor=["item1"]).table["estimate"].isna().all()


def test_unlinked_forms_have_their_own_gaps():
    exam = eirm.simulate(3000, 10, dif=np.repeat([0, 1.0], 5), easiness=0, seed=2)
    first = np.arange(exam.n_persons) % 4 < 2
    found = dif(changed(exam, (first, slice(5), -1), (~first, slice(5, None), -1)))
    assert found.flagged == []
    assert (found.omnibus.df, found.omnibus.pvalue > 0.01) == (8, True)


def test_several_groups_and_ordered_scores():
    shifts = np.zeros((2, 6))
    shifts[1, 2] = 0.8
    exam = eirm.simulate(
        3000, 6, model="pcm", max_scores=[1, 2, 3] * 2, groups=3, dif=shifts, seed=4
    )
    found = dif(exam)
    assert (abs(found.table["estimate"] - shifts.T.ravel()) < 3 * found.table["se"]).all()
    assert found.flagged == ["item3"]
    assert found.omnibus.df == 10
    joint = dif(exam, anchor=["item1"]).joint
    model = eirm.fit(
        "response ~ item*group + item:step + diag(0 + group|person)", exam, family="adjacent"
    )
    wald = model.wald_test([f"item[T.item3]:group[T.focal{k}]" for k in (1, 2)])
    assert (joint["statistic"][2], joint["df"][2]) == (pytest.approx(wald.statistic, rel=1e-4), 2)


def test_labels_are_never_code(exam, result):
    hostile = "1/0) + (x|y"
    persons = pd.DataFrame({hostile: exam.groups("group"), "group": 1, "step": 2})
    renamed = eirm.Responses.from_wide(exam.scores, person_properties=persons)
    table = eirm.dif(renamed, hostile, reference="reference").table
    assert_allclose(table["estimate"], result.table["estimate"])


def test_residual_dif_maximizes_the_restricted_likelihood(exam, result):
    labels = [label for label in result.model.params.index if ":" in label]
    d = result.model.params[labels].to_numpy()
    v = result.model.cov_params().loc[labels, labels].to_numpy()
    x = np.column_stack([np.ones(9), np.repeat(np.eye(3), 3, axis=0)[:, 1:]])

    def fitted(tau):
        precision = np.linalg.inv(v + tau**2 * np.eye(9))
        information = x.T @ precision @ x
        beta = np.linalg.solve(information, x.T @ precision @ d)
        penalty = np.log(np.linalg.det(information) / np.linalg.det(precision))
        return penalty + (d - x @ beta) @ precision @ (d - x @ beta), beta, information

    tau = optimize.minimize_scalar(lambda t: fitted(t)[0], bounds=(0, 2), method="bounded").x
    explained, (_, beta, information) = result.explain("bundle"), fitted(tau)
    assert explained.variance["sd_residual"].item() == pytest.approx(tau, abs=1e-4)
    assert_allclose(explained.table["estimate"], beta[1:], atol=1e-4)
    assert_allclose(explained.table["se"] ** 2, np.diag(np.linalg.inv(information))[1:], rtol=1e-3)
    plain, spread = (
        dbf(exam, anchor="all", method=EIRM(residual_dif=r)).table for r in (False, True)
    )
    assert_allclose(spread["se"] ** 2 - plain["se"] ** 2, tau**2 * (1 / 3 + 1 / 6), rtol=1e-3)


def test_a_biased_bundle_is_explained_and_overlapping_bundles_are_told_apart():
    exam = eirm.simulate(4000, 12, bundles=3, bundle_dif={"bundle2": 0.7}, seed=5)
    bundles = {"biased": exam.items[4:8], "overlapping": exam.items[6:10]}
    found = dbf(exam, bundles=bundles)
    assert_allclose(found.table["estimate"], [0.7, 0.35], atol=0.13)
    assert_allclose(found.together()["estimate"], [0.7, 0], atol=0.13)
    assert found.explain(bundles=bundles).variance["share_explained"].item() > 0.9


def test_random_weights_find_a_variance_where_there_is_one():
    exam = eirm.simulate(1200, 10, bundles=2, bundle_sd=1.2, seed=6)
    row = dbf(exam).random_weights(bundles={"second": exam.items[5:]}).iloc[0]
    assert (row["status"], row["df"], row["pvalue"] < 0.001) == ("ok", 2, True)


def test_two_equal_clusters_put_the_anchor_in_doubt():
    with pytest.warns(EirmWarning, match="second anchor fits nearly as well"):
        dif(eirm.simulate(4000, 12, dif=np.repeat([0, 1.0], 6), easiness=0, seed=1))


def test_huge_samples_keep_negligible_dif_in_the_anchor():
    differences = np.append(np.linspace(-0.12, 0.12, 20), [0.6, 0.7])
    assert (
        robust_anchor(differences, 1e-6 * np.eye(22)).anchor.tolist() == [True] * 20 + [False] * 2
    )


def test_one_sided_bias_does_not_spread_to_clean_items():
    shifts = np.repeat([-0.6, 0], [9, 21])
    exams = (eirm.simulate(2000, 30, gap=-0.5, spread=1.4, dif=shifts, seed=s) for s in range(25))
    found = np.array([dif(exam).table["pvalue"] < 0.05 for exam in exams])
    assert found[:, 9:].mean() <= 0.065
    assert found[:, :9].mean() >= 0.9


def test_refusals(exam):
    same = exam.with_properties({"region": np.asarray(exam.groups("group") == "focal") * 2.0})
    with pytest.raises(DataError, match="'region' tell the groups apart"):
        dif(same, covariates="region")
    with pytest.raises(DataError, match="'income' has infinite"):
        dif(exam.with_properties({"income": np.full(exam.n_persons, np.inf)}), covariates="income")
    with pytest.raises(OptionError, match="tests bundles"):
        dif(exam, method=EIRM(residual_dif=True))
    with pytest.raises(TooLargeError, match="limit"):
        dif(eirm.simulate(200, 700, groups=70, seed=1))


def test_a_group_of_one_does_not_stop_the_others(exam, result):
    groups = np.array(["alone", *exam.groups("group")[1:]])
    found = dif(eirm.Responses.from_wide(exam.scores, person_properties={"group": groups}))
    estimates = found.table.set_index("focal")["estimate"]
    assert estimates["alone"].isna().all()
    assert_allclose(estimates["focal"], result.table["estimate"], atol=0.02)
