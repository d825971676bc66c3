"""Errors from replicate weights: against R's survey package, and against whole refits."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from numpy.testing import assert_allclose

import eirm
from eirm import Replicates

FOLDER = Path(__file__).parents[1] / "reference" / "survey"
SURVEY = json.loads((FOLDER / "survey.json").read_text())
ITEMS = [f"i{k}" for k in range(1, 6)]
RASCH = "response ~ 0 + item + girl + (1|person)"
JACKKNIFE = Replicates.jackknife("zone", "half")
FAY = Replicates("rw*", fay=0.5)


@pytest.fixture
def frame():
    frame = pd.read_csv(FOLDER / "sample.csv")
    multipliers = np.array(SURVEY["fay_multipliers"])[frame["school"] - 1]
    weights = pd.DataFrame(multipliers * frame[["weight"]].to_numpy()).add_prefix("rw")
    return frame.join(weights)


def responses(frame):
    return eirm.Responses.from_wide(frame, items=ITEMS)


def fit(frame, replicates=None, formula=RASCH, **options):
    options = {"person_weights": "weight", "replicates": replicates, **options}
    return eirm.fit(formula, responses(frame), **options)


def in_zone(frame, zone):
    factor = np.where(frame["zone"] == zone, 2 * frame["half"], 1)
    return frame.assign(weight=frame["weight"] * factor)


@pytest.mark.parametrize(
    ("name", "replicates"),
    [
        ("jk1", Replicates.jackknife("school")),
        ("one_sided", JACKKNIFE),
        ("two_sided", Replicates.jackknife("zone", "half", two_sided=True)),
        ("fay", FAY),
    ],
)
def test_the_covariance_is_that_of_the_survey_package(frame, name, replicates):
    model, expected = fit(frame, replicates), np.array(SURVEY[name]["covariance"])
    assert_allclose(model.params, SURVEY[name]["estimate"][:6], atol=1e-4)
    assert_allclose(model.cov_params(), expected[:6, :6], rtol=2e-3, atol=1e-5)
    assert_allclose(np.sqrt(model.fitted.covariance[6, 6]), np.sqrt(expected[6, 6]), rtol=1e-3)


def test_our_own_balanced_replicates_agree_with_other_balanced_ones(frame):
    model = fit(frame, Replicates.brr("zone", "half"))
    assert_allclose(model.bse, np.sqrt(np.diag(SURVEY["fay"]["covariance"]))[:6], rtol=0.02)
    assert "balanced repeated replication (Fay 0.5), 64 replicates" in str(model)


@pytest.mark.parametrize(
    "options",
    [
        {"discrimination": "0 + item"},
        {"discrimination": "0 + item", "nagq": 15},
        {"spread": "girl", "guessing": 0.1},
        {"link": "probit", "nagq": 1},
        {"fixed": {"sd(person)": 1.2, "item[i1]": -1.0}},
    ],
    ids=["grid", "adaptive slopes", "spread", "laplace", "held"],
)
@pytest.mark.filterwarnings("ignore:With only 4 independent")
def test_every_integrator_gives_what_whole_refits_give(frame, options):
    frame["zone"] %= 4
    model = fit(frame, JACKKNIFE, **options)
    moves = [fit(in_zone(frame, z), **options).params - model.params for z in range(4)]
    assert_allclose(model.bse, np.sqrt(np.square(moves).sum(axis=0)), rtol=3e-3, atol=1e-9)


@pytest.mark.filterwarnings("ignore:With only 4 independent")
def test_testlets_give_what_whole_refits_give(frame):
    frame["zone"] %= 4
    frame["i2"] = np.where(frame.index % 3 == 0, frame["i1"], frame["i2"])

    def testlets(frame, **options):
        long = responses(frame).to_long()
        long["testlet"] = long["item"].isin(["i1", "i2"])
        return eirm.fit(f"{RASCH} + (1|person:testlet)", long, person_weights="weight", **options)

    model = testlets(frame, replicates=JACKKNIFE)
    moves = [testlets(in_zone(frame, z)).params - model.params for z in range(4)]
    assert_allclose(model.bse, np.sqrt(np.square(moves).sum(axis=0)), rtol=5e-3)


@pytest.mark.filterwarnings("ignore::eirm.EirmWarning")
def test_a_preset_with_priors_gives_what_whole_refits_give(frame):
    def three_pl(frame, **options):
        return eirm.fit_irt(responses(frame), "3pl", person_weights="weight", **options)

    def keeping_the_total(own):
        """Priors count against the total weight, which dropping persons would lower."""
        return own.assign(weight=own["weight"].clip(lower=1e-9))

    frame["zone"] %= 4
    model = three_pl(frame, replicates=JACKKNIFE)
    moves = [three_pl(keeping_the_total(in_zone(frame, z))).params - model.params for z in range(4)]
    assert_allclose(model.bse, np.sqrt(np.square(moves).sum(axis=0)), rtol=0.01)


def test_random_items_keep_the_error_from_sampling_items(frame):
    formula = "response ~ 1 + girl + (1|person) + (1|item)"
    model, clustered = fit(frame, JACKKNIFE, formula), fit(frame, None, formula, cluster="school")
    assert model.bse.iloc[0] == pytest.approx(clustered.bse.iloc[0], rel=0.05)
    assert model.bse["girl"] == pytest.approx(fit(frame, JACKKNIFE).bse["girl"], rel=0.03)


@pytest.mark.parametrize("replicates", [JACKKNIFE, FAY])
def test_row_order_shape_and_the_weights_scale_do_not_matter(frame, replicates):
    expected = fit(frame, replicates).bse
    frame["weight"] /= 7
    frame["half"] = frame["half"].map({0: "a", 1: "b"})
    long = responses(frame).to_long().sample(frac=1, random_state=1)
    model = eirm.fit(RASCH, long, person_weights="weight", replicates=replicates)
    assert_allclose(model.bse, expected, rtol=1e-4)


def test_workers_give_the_same_errors(frame):
    with parallel_config(backend="threading"):
        shared = fit(frame, Replicates.jackknife("zone", "half", n_jobs=2))
    assert shared.bse.equals(fit(frame, JACKKNIFE).bse)


def test_a_missing_zone_or_replicate_weight_leaves_the_person_out(frame):
    frame.loc[:2, ["zone", "rw3"]] = np.nan
    for replicates in (JACKKNIFE, FAY):
        model = fit(frame, replicates)
        assert "Left out: 15 rows with missing values" in str(model)
        assert_allclose(model.bse, fit(frame[3:], replicates).bse, rtol=1e-6)


def test_a_replicate_with_an_infinite_estimate_spoils_no_other_error(frame):
    frame["i5"] = np.where((frame["school"] == 6) & (frame["total"] < 4), 0, 1)
    with pytest.warns(eirm.EirmWarning, match="no finite maximum in replicate 3,"):
        model = fit(frame, JACKKNIFE)
    without = eirm.Responses.from_wide(frame, items=ITEMS[:4])
    expected = eirm.fit(RASCH, without, person_weights="weight", replicates=JACKKNIFE).bse
    assert_allclose(model.bse[expected.index], expected, rtol=0.05)
    assert 0.5 < model.bse["item[i5]"] < 2


def test_a_group_in_one_cluster_has_no_sampling_error(frame):
    frame["private"] = (frame["school"] == 6) * 1
    with pytest.raises(eirm.NotIdentifiedError, match=r"Replicate 3 drops every person.*private"):
        fit(frame, JACKKNIFE, "response ~ 0 + item + private + (1|person)")


@pytest.mark.parametrize("two_sided", [False, True])
def test_more_constraints_than_zones_have_no_joint_test(frame, two_sided):
    frame["zone"] %= 4
    with pytest.warns(eirm.EirmWarning, match="independent replicates"):
        model = fit(frame, Replicates.jackknife("zone", "half", two_sided=two_sided))
    assert model.wald_test(np.eye(6)[:2]).df == 2
    with pytest.raises(eirm.NotIdentifiedError, match="independent replicates than constraints"):
        model.wald_test(np.eye(6))


def test_likelihood_ratios_and_the_bootstrap_are_refused(frame):
    model = fit(frame, JACKKNIFE, person_weights=None)
    small = fit(frame, JACKKNIFE, "response ~ 0 + item + (1|person)", person_weights=None)
    for call in (lambda: model.lr_test("girl = 0"), lambda: eirm.anova(small, model)):
        with pytest.raises(eirm.OptionError, match="not chi-square"):
            call()
    with pytest.raises(eirm.OptionError, match="replicate weights"):
        model.bootstrap(5)
    assert model.update(". ~ . - girl").bse.equals(small.bse)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Replicates("rw*"), "how the replicate weights were made"),
        (lambda: Replicates("rw*", fay=0.5, method="jk1"), "in one way"),
        (lambda: Replicates("rw*", fay=1), "below 1"),
        (lambda: Replicates("rw*", scale=-1), "positive"),
        (lambda: Replicates(np.ones((4, 2)), fay=0.5), "names of columns"),
        (lambda: Replicates.jackknife("zone", two_sided=True), "a zone and a half"),
        (lambda: "rw*", "takes eirm.Replicates"),
        (lambda: Replicates("W_FSTURWT*", fay=0.5), "W_FSTURWT"),
        (lambda: Replicates("rw1", fay=0.5), "several replicates"),
        (lambda: Replicates.jackknife("half", "zone"), "order of zone and half"),
        (lambda: Replicates.jackknife("school", "half"), "not zones and their halves"),
    ],
)
def test_a_scheme_that_cannot_be_meant_is_refused(frame, make, message):
    with pytest.raises(eirm.EirmError, match=message):
        fit(frame, make())


def test_weights_that_do_not_belong_together_are_refused(frame):
    with pytest.raises(eirm.DataError, match="person_weights="):
        fit(frame, FAY, person_weights=None)
    with pytest.raises(eirm.OptionError, match="Leave cluster= out"):
        fit(frame, FAY, cluster="school")
    columns = frame.filter(like="rw").columns
    with pytest.raises(eirm.DataError, match="not negative"):
        fit(frame.assign(rw2=-frame["rw2"]), FAY)
    frame[columns] = frame[columns].div(frame["weight"], axis=0)
    with pytest.raises(eirm.DataError, match="multipliers"):
        fit(frame, FAY)
