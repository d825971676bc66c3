import json
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logsumexp

import eirm
from eirm import EirmWarning
from eirm.errors import DataError, FormulaError, NotIdentifiedError, OptionError

REFERENCE = Path(__file__).parents[1] / "reference" / "slopes"
FAMILIES = {"2PL": "binomial", "3PL": "binomial", "graded": "cumulative", "gpcm": "adjacent"}
ITEMS = "y ~ 0 + item + {} + (1|id)"
NODES = np.linspace(-7, 7, 141)


@pytest.fixture(scope="module")
def exam():
    """400 persons by 8 items, whose slopes, easiness, mean and SD change with age."""
    rng = np.random.default_rng(3)
    person, place = np.divmod(np.arange(3200), 8)
    age, half = rng.normal(size=400), place // 4
    own = rng.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 400)[person, half]
    ability = (0.5 * age)[person] + np.exp(0.2 * age)[person] * own
    slope = 1 + place % 3 / 2 + 0.2 * age[person] * (place == 7)
    eta = 1 - place / 4 + 0.4 * age[person] * (place == 7) + slope * ability
    frame = pd.DataFrame({"id": person, "item": np.array(list("abcdefgh"))[place]})
    return frame.assign(
        half=np.array(["one", "two"])[half],
        last=1 * (place == 7),
        age=age[person],
        group=np.array(["F", "M"])[person % 2],
        rater=np.array(["x", "y", "z"])[person % 3],
        w=1 + person % 3,
        y=rng.binomial(1, 0.1 + 0.9 * expit(eta)),
    )


@pytest.fixture(scope="module")
def two_pl(exam):
    return eirm.fit(ITEMS.format("group + age"), exam, discrimination="0 + item")


def by_item(params, prefix=""):
    return params[[f"{prefix}item[{item}]" for item in "abcdefgh"]].to_numpy()


def log_joint(exam, chances):
    """Return log p(responses | node) (persons, nodes) from chances (persons, items, nodes)."""
    y = exam["y"].to_numpy().reshape(400, 8, 1)
    return np.log(np.where(y == 1, chances, 1 - chances)).sum(axis=1)


@pytest.mark.parametrize("kind", FAMILIES)
@pytest.mark.parametrize("design", ["regression", "groups"])
def test_fits_match_mirt(design, kind):
    mirt = json.loads((REFERENCE / "mirt.json").read_text())["fits"][f"{design} {kind}"]
    binary = FAMILIES[kind] == "binomial"
    frame = pd.read_csv(REFERENCE / "data.csv")
    frame = frame[["group", "ses", *frame.filter(regex="^b" if binary else "^o")]]
    # Where a chance of guessing is zero, mirt stops at a logit near -12 with an error over 200.
    zero = [label for label, se in mirt["se"].items() if se > 100]
    with pytest.warns(EirmWarning, match="as zero") if zero else nullcontext():
        model = eirm.fit(
            f"response ~ 0 + {'item' if binary else 'item:step'} + "
            f"{'ses' if design == 'regression' else 'group'} + (1|person)",
            eirm.Responses.from_wide(frame, list(frame.columns[2:])),
            family=FAMILIES[kind],
            discrimination="0 + item",
            guessing="0 + item" if kind == "3PL" else None,
            spread="group" if design == "groups" else None,
            priors=None,
        )
    assert model.converged
    assert model.llf == pytest.approx(mirt["llf"], abs=1e-3)
    estimates = mirt["estimate"] | dict.fromkeys(zero, -np.inf)
    assert model.params.to_dict() == pytest.approx(estimates, abs=2e-3)
    errors = mirt["se"] | dict.fromkeys(zero, np.nan)
    assert model.bse.to_dict() == pytest.approx(errors, rel=0.01, nan_ok=True)


def test_a_moderated_model_matches_brute_force(exam):
    model = eirm.fit(
        ITEMS.format("age + last:age"),
        exam,
        discrimination="0 + item + last:age",
        guessing=0.1,
        spread="age",
    )
    assert model.record.integration.method == "adaptive"
    age, last = exam["age"].to_numpy()[::8, None], np.arange(8) == 7

    def posterior(p):
        ability = p["age"] * age + np.exp(p["spread:age"] * age) * NODES
        slope = by_item(p, "discrimination:") + p["discrimination:last:age"] * age * last
        easiness = by_item(p) + p["age:last"] * age * last
        chances = 0.1 + 0.9 * expit(easiness[..., None] + slope[..., None] * ability[:, None])
        prior = -(NODES**2) / 2 - logsumexp(-(NODES**2) / 2)
        return ability, log_joint(exam, np.minimum(chances, 1 - 1e-16)) + prior

    def loglik(p):
        return logsumexp(posterior(p)[1], axis=1).sum()

    assert model.llf == pytest.approx(loglik(model.params), abs=1e-4)
    # A step along a column of the covariance, scaled by the error, loses half its squared length.
    for label in ["spread:age", "discrimination:last:age", "age:last", "item[c]"]:
        step = 0.05 * model.cov_params()[label] / model.bse[label]
        up, down = (loglik(model.params + s) - loglik(model.params) for s in (step, -step))
        assert up + down == pytest.approx(-(0.05**2), rel=0.005)
        assert abs(up - down) < 2e-4
    ability, joint = posterior(model.params)
    mass = np.exp(joint - logsumexp(joint, axis=1, keepdims=True))
    mean = (mass * ability).sum(axis=1)
    assert model.abilities()["ability"].to_numpy() == pytest.approx(mean, abs=1e-5)
    assert model.difficulties().index.get_level_values("group").nunique() == 10


def test_two_abilities_match_brute_force(exam):
    model = eirm.fit("y ~ 0 + item + half:age + (0 + half|id)", exam, discrimination="1 + half")
    table, p = model.varcorr(), model.params
    assert table["status"].tolist() == ["fixed", "fixed", "ok"]
    assert table["sdcor"][:2].tolist() == pytest.approx([1, 1])
    first, second = (u.ravel() for u in np.meshgrid(NODES[::4], NODES[::4]))
    r, age = table["sdcor"][2], exam["age"].to_numpy()[::8, None]
    abilities = [p["half[one]:age"] * age + first]
    abilities += [p["half[two]:age"] * age + r * first + np.sqrt(1 - r**2) * second]
    slope = p["discrimination:Intercept"] + p["discrimination:half[T.two]"] * (np.arange(8) // 4)
    eta = by_item(p)[:, None] + slope[:, None] * np.repeat(np.stack(abilities, axis=1), 4, axis=1)
    prior = -(first**2 + second**2) / 2
    joint = log_joint(exam, expit(eta)) + prior - logsumexp(prior)
    assert model.llf == pytest.approx(logsumexp(joint, axis=1).sum(), abs=1e-4)
    mass = np.exp(joint - logsumexp(joint, axis=1, keepdims=True))
    means = np.column_stack([(mass * ability).sum(axis=1) for ability in abilities])
    assert model.abilities()["ability"].to_numpy() == pytest.approx(means, abs=1e-4)


def test_one_slope_for_all_is_the_rasch_model(exam):
    rasch = eirm.fit(ITEMS.format("age"), exam)
    model, sd = eirm.fit(ITEMS.format("age"), exam, discrimination="1"), rasch.varcorr().iloc[0]
    assert model.llf == pytest.approx(rasch.llf, abs=1e-5)
    assert model.params["discrimination:Intercept"] == pytest.approx(sd["sdcor"], abs=1e-4)
    assert model.bse["discrimination:Intercept"] == pytest.approx(sd["se"], rel=1e-3)
    for method in ("eap", "map", "wle"):
        scaled = model.abilities(method).to_numpy() * sd["sdcor"]
        assert scaled == pytest.approx(rasch.abilities(method).to_numpy(), abs=1e-3)
    modes = model.ranef()["id"].to_numpy() * sd["sdcor"]
    assert modes == pytest.approx(rasch.ranef()["id"].to_numpy(), abs=1e-3)


def test_spread_by_group_is_a_variance_for_each_with_the_same_sandwich(exam):
    options = {"person_weights": "w"}
    model = eirm.fit(ITEMS.format("group"), exam, spread="0 + group", **options)
    glmm = eirm.fit("y ~ 0 + item + group + diag(0 + group|id)", exam, **options)
    assert model.llf == pytest.approx(glmm.llf, abs=1e-5)
    assert model.bse[glmm.bse.index].to_numpy() == pytest.approx(glmm.bse.to_numpy(), rel=1e-3)
    sds = model.varcorr()["sdcor"][0] * np.exp([0, model.params["spread:group[T.M]"]])
    assert sds == pytest.approx(glmm.varcorr()["sdcor"].to_numpy(), abs=1e-3)


def test_spellings_row_order_and_wide_data_give_the_same_abilities(exam, two_pl):
    wide = eirm.Responses.from_long(
        exam.drop(columns="last"), person="id", item="item", response="y"
    )
    others = [
        eirm.fit("y ~ 0 + group + item + age + (1|id)", exam, discrimination="1 + item"),
        eirm.fit("y ~ age + item + group + (1|id)", exam[::-1], discrimination="item", nagq=25),
        eirm.fit(ITEMS.format("group + age"), wide, discrimination="0 + item"),
    ]
    for model in others:
        assert model.llf == pytest.approx(two_pl.llf, abs=1e-4)
        for table in (type(model).abilities, type(model).difficulties):
            assert table(model).to_numpy() == pytest.approx(table(two_pl).to_numpy(), abs=1e-3)


@pytest.mark.parametrize("method", ["eap", "map", "wle"])
def test_a_new_person_is_scored_as_in_the_fit(exam, two_pl, method):
    alone = two_pl.abilities(method, exam[exam["id"] == 7])
    assert alone.iloc[0].tolist() == pytest.approx(two_pl.abilities(method).iloc[7], abs=1e-5)


def test_a_single_response_keeps_its_item_outside_the_slope(exam, two_pl):
    p, row = two_pl.params, exam.iloc[[2]]
    ability = p["age"] * row["age"].item() + NODES
    right = expit(p["item[c]"] + p["discrimination:item[c]"] * ability)
    mass = np.exp(-(NODES**2) / 2) * (right if row["y"].item() else 1 - right)
    expected = mass @ ability / mass.sum()
    assert two_pl.abilities(data=row)["ability"].item() == pytest.approx(expected, abs=1e-5)


def test_a_rater_stands_outside_the_slope(exam):
    model = eirm.fit(ITEMS.format("rater"), exam, discrimination="0 + item")
    p = model.params
    leniency = np.array([0, p["rater[T.y]"], p["rater[T.z]"]])[np.arange(400) % 3, None, None]
    eta = leniency + by_item(p)[:, None] + by_item(p, "discrimination:")[:, None] * NODES
    joint = log_joint(exam, expit(eta)) - NODES**2 / 2 - logsumexp(-(NODES**2) / 2)
    assert model.llf == pytest.approx(logsumexp(joint, axis=1).sum(), abs=1e-4)


@pytest.mark.parametrize("discrimination", [None, "0 + item"])
def test_a_covariates_origin_and_unit_change_no_test(exam, discrimination):
    options = {"discrimination": discrimination, "spread": "age"}
    near = eirm.fit(ITEMS.format("age"), exam, **options)
    far = eirm.fit(ITEMS.format("age"), exam.assign(age=5000 + 1000 * exam["age"]), **options)
    assert far.llf == pytest.approx(near.llf, abs=1e-5)
    assert far.record.evaluations <= near.record.evaluations + 3
    assert far.tvalues["spread:age"] == pytest.approx(near.tvalues["spread:age"], rel=1e-3)
    assert np.corrcoef(far.abilities()["ability"], near.abilities()["ability"])[0, 1] > 1 - 1e-7


def test_centring_leaves_the_estimates_and_errors_of_the_model_as_written(exam, monkeypatch):
    data, options = exam.assign(age=exam["age"] + 3), {"discrimination": "item", "spread": "age"}
    centred = eirm.fit(ITEMS.format("age"), data, **options)
    monkeypatch.setattr("eirm.estimation.basis._FAR", 1e9)
    plain = eirm.fit(ITEMS.format("age"), data, **options)
    assert centred.params.to_numpy() == pytest.approx(plain.params.to_numpy(), abs=1e-3)
    assert centred.bse.to_numpy() == pytest.approx(plain.bse.to_numpy(), rel=2e-3)


def test_a_likelihood_ratio_is_that_of_two_fits(exam, two_pl):
    smaller = eirm.fit(ITEMS.format("group"), exam, discrimination="0 + item")
    expected = 2 * (two_pl.llf - smaller.llf)
    assert two_pl.lr_test("age = 0").statistic == pytest.approx(expected, abs=1e-4)


def test_reversed_items_get_negative_slopes(exam, two_pl):
    turned = exam.assign(y=np.where(exam["item"].isin(list("bdg")), 1 - exam["y"], exam["y"]))
    model = eirm.fit(ITEMS.format("group + age"), turned, discrimination="0 + item")
    signs = np.where(np.isin(list("abcdefgh"), list("bdg")), -1, 1)
    expected = signs * by_item(two_pl.params, "discrimination:")
    assert by_item(model.params, "discrimination:") == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("nagq", [None, 21])
def test_an_item_that_all_got_right_is_named_and_leaves_the_rest(exam, nagq):
    data, options = exam.assign(y=exam["y"] | exam["last"]), {"discrimination": "0 + item"}
    with pytest.warns(EirmWarning, match=r"'item\[h\]' are infinite"):
        model = eirm.fit(ITEMS.format("age"), data, nagq=nagq, **options)
    rest = eirm.fit(ITEMS.format("age"), data[data["last"] == 0], **options)
    assert model.params["item[h]"] == np.inf
    assert np.isnan(model.params["discrimination:item[h]"])
    assert model.bse[rest.bse.index].to_numpy() == pytest.approx(rest.bse.to_numpy(), rel=1e-3)
    assert model.abilities().to_numpy() == pytest.approx(rest.abilities().to_numpy(), abs=1e-3)
    assert model.difficulties()["difficulty"]["h"] == -np.inf


def test_a_diverging_slope_is_named(exam):
    y = exam["y"].to_numpy().reshape(400, 8).copy()
    y[:, 7] = y[:, 6]
    with pytest.warns(EirmWarning, match=r"discrimination:item\[g\].*diverge"):
        model = eirm.fit(ITEMS.format("group"), exam.assign(y=y.ravel()), discrimination="0 + item")
    assert model.params["discrimination:item[h]"] == np.inf
    assert np.isfinite(model.bse["discrimination:item[a]"])
    assert np.isfinite(model.abilities().to_numpy()).all()


@pytest.mark.parametrize(
    ("formula", "options", "error", "text"),
    [
        ("y ~ item", {"discrimination": "item"}, NotIdentifiedError, "effect for persons"),
        (None, {"discrimination": "0"}, FormulaError, "nothing to fit"),
        (None, {"spread": "1"}, FormulaError, "nothing to fit"),
        (None, {"spread": "half"}, DataError, "vary within persons"),
        (None, {"discrimination": "itme"}, FormulaError, "itme"),
        (None, {"discrimination": "step"}, FormulaError, "same at every step"),
        (None, {"guessing": 1.0}, OptionError, "from 0 up to 1"),
        (None, {"guessing": 0.2, "family": "poisson"}, OptionError, "right or wrong"),
        (None, {"discrimination": "item", "nagq": 1}, OptionError, "too coarse"),
        (None, {"discrimination": "group", "spread": "group"}, NotIdentifiedError, "spread:group"),
        ("y ~ item + (1|id) + (1|id:half)", {"discrimination": "item"}, OptionError, "testlets"),
        ("y ~ item + (0 + group|id)", {"spread": "group"}, NotIdentifiedError, "variance of id"),
    ],
)
def test_what_cannot_be_fitted_is_named(exam, formula, options, error, text):
    with pytest.raises(error, match=text):
        eirm.fit(formula or "y ~ item + (1|id)", exam, **options)


def test_two_items_do_not_identify_two_slopes(exam):
    with pytest.raises(NotIdentifiedError, match="4 parameters"):
        eirm.fit("y ~ item + (1|id)", exam[exam["item"] < "c"], discrimination="item")
