import numpy as np
import pandas as pd
import pytest

import eirm
from eirm.errors import OptionError

RASCH = "response ~ 0 + item + (1|person)"
TWO = "r2 ~ btype + mode + (0 + mode|id)"
LABELS = ["sd(mode[want]|id)", "sd(mode[do]|id)", "cor(mode[want], mode[do]|id)"]


@pytest.fixture(scope="module")
def exam():
    return eirm.simulate(4000, 12, model="3pl", seed=2).to_long(["person", "item", "response"])


@pytest.mark.parametrize("terms", ["(1|id)", "(1|id) + (1|item)"])
def test_a_held_coefficient_is_an_offset(verbal, terms):
    held = eirm.fit(f"r2 ~ Anger + btype + {terms}", verbal, fixed={"Anger": 0.1})
    offset = eirm.fit(f"r2 ~ offset(0.1 * Anger) + btype + {terms}", verbal)
    assert (held.llf, held.aic) == pytest.approx((offset.llf, offset.aic), abs=1e-5)
    assert held.params["Anger"] == 0.1
    assert held.bse.drop("Anger").to_numpy() == pytest.approx(offset.bse.to_numpy(), rel=1e-4)
    assert held.abilities().to_numpy() == pytest.approx(offset.abilities().to_numpy(), abs=1e-4)


def test_an_sd_held_at_zero_is_no_random_effect(verbal):
    held = eirm.fit("r2 ~ btype + (1|id)", verbal, fixed={"sd(id)": 0})
    assert held.llf == pytest.approx(eirm.fit("r2 ~ btype", verbal).llf, abs=1e-6)
    assert held.varcorr()["status"].tolist() == ["fixed"]


def test_a_correlation_held_at_zero_is_a_diagonal_covariance(verbal):
    held = eirm.fit(TWO, verbal, fixed={LABELS[2]: 0})
    diagonal = eirm.fit("r2 ~ btype + mode + diag(0 + mode|id)", verbal)
    assert (held.llf, held.aic) == pytest.approx((diagonal.llf, diagonal.aic), abs=1e-4)
    errors = held.varcorr()["se"][:2].to_numpy()
    assert errors == pytest.approx(diagonal.varcorr()["se"].to_numpy(), rel=1e-3)


@pytest.mark.parametrize("place", range(3))
def test_holding_a_variance_near_its_estimate_costs_what_its_error_says(verbal, place):
    free = eirm.fit(TWO, verbal)
    row = free.varcorr().iloc[place]
    values = row["sdcor"] + np.array([-0.3, 0.3]) * row["se"]
    fits = [eirm.fit(TWO, verbal, fixed={LABELS[place]: value}) for value in values]
    assert [fit.varcorr()["sdcor"][place] for fit in fits] == pytest.approx(values)
    assert sum(free.llf - fit.llf for fit in fits) == pytest.approx(0.3**2, rel=0.01)


def test_everything_can_be_held(verbal):
    free = eirm.fit("r2 ~ btype + (1|id)", verbal)
    values = {**free.params, "sd(id)": free.varcorr()["sdcor"][0]}
    held = eirm.fit("r2 ~ btype + (1|id)", verbal, fixed=values)
    assert (held.llf, held.likelihood.n_params) == pytest.approx((free.llf, 0), abs=1e-5)


def test_a_bank_brings_its_slopes_and_guessing_and_the_cohort_its_mean(exam):
    bank = eirm.fit(RASCH, exam, discrimination="0 + item", guessing="0 + item")
    items = exam["item"].cat.categories
    again = eirm.fit(RASCH, exam[exam["item"].isin(items[2:])], fixed=bank)
    assert [again.params["mean(person)"], again.varcorr()["sdcor"][0]] == pytest.approx(
        [0, 1], abs=0.06
    )
    assert again.likelihood.n_params == 2
    assert again.params.drop("mean(person)").equals(
        bank.params[again.params.index.drop("mean(person)")]
    )
    assert "Not on this form" in " ".join(again.notes)
    assert "the held items set it" in str(again.summary())


def test_anchors_put_new_items_on_the_banks_scale(exam):
    free = eirm.fit(RASCH, exam, discrimination="0 + item")
    first = exam["item"].cat.categories[0]
    d, a = free.params[f"item[{first}]"], free.params[f"discrimination:item[{first}]"]
    # On a scale where abilities have a mean of 1 and an SD of 2.
    anchor = {f"item[{first}]": d - a / 2, f"discrimination:item[{first}]": a / 2}
    linked = eirm.fit(RASCH, exam, discrimination="0 + item", fixed=pd.Series(anchor))
    assert linked.llf == pytest.approx(free.llf, abs=1e-4)
    expected = 1 + 2 * free.difficulties()["difficulty"].to_numpy()
    assert linked.difficulties()["difficulty"].to_numpy() == pytest.approx(expected, abs=2e-3)
    one = exam[exam["person"] == exam["person"].iloc[0]]
    expected = 1 + 2 * free.abilities()["ability"].iloc[0]
    assert linked.abilities(data=one)["ability"].item() == pytest.approx(expected, abs=2e-3)


def test_a_rasch_anchor_frees_the_mean(verbal):
    formula = "r2 ~ 0 + item + (1|id)"
    free = eirm.fit(formula, verbal)
    linked = eirm.fit(formula, verbal, fixed={"item[S1DoCurse]": 0})
    shift = free.params["item[S1DoCurse]"]
    assert linked.params["mean(id)"] == pytest.approx(shift, abs=1e-3)
    for scored in (linked.abilities(), linked.abilities(data=verbal)):
        assert (scored - free.abilities())["ability"].to_numpy() == pytest.approx(shift, abs=1e-3)


def test_a_bank_whose_reference_item_is_missing_is_refused(verbal):
    bank = eirm.fit("r2 ~ item + (1|id)", verbal)
    with pytest.raises(OptionError, match="coded differently"):
        eirm.fit("r2 ~ item + (1|id)", verbal[verbal["item"] != "S1WantCurse"], fixed=bank)


@pytest.mark.parametrize(
    ("fixed", "text"),
    [
        ({"Angr": 1, "Intercept": 0}, "Did you mean 'Anger'"),
        ({"item[nowhere]": 1}, "nowhere"),
        ({"Anger": np.nan}, "finite number"),
        ({"sd(id)": -1}, "negative"),
        ([1, 2], "mapping"),
    ],
)
def test_bad_values_are_named(verbal, fixed, text):
    with pytest.raises(OptionError, match=text):
        eirm.fit("r2 ~ item + Anger + (1|id)", verbal, fixed=fixed)
