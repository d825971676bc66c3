"""A bank's structured route against the dense one, which the other tests compare with R."""

import numpy as np
import pandas as pd
import pytest

import eirm
from eirm.estimation import fit as fitting
from eirm.irt import start
from eirm.likelihood import banks, choice
from eirm.model import priors, sample
from eirm.numerics import rank
from eirm.numerics.structured import FactoredCovariance, blocks, missing

pytestmark = pytest.mark.filterwarnings("ignore::eirm.EirmWarning")

RASCH = "response ~ 0 + item + (1|person)"


def bank(n_persons, n_items, length, steps=1):
    rng = np.random.default_rng(1)
    person = np.repeat(np.arange(n_persons), length)
    item = rng.random((n_persons, n_items)).argsort(axis=1)[:, :length].ravel()
    ability = rng.normal(size=n_persons)
    eta = ability[person] + np.linspace(-1, 1, n_items)[item] + rng.logistic(size=len(item))
    response = (eta[:, None] > np.arange(steps) - (steps - 1) / 2).sum(axis=1)
    return pd.DataFrame(
        {
            "person": person,
            "item": [f"i{k:03}" for k in item],
            "response": np.where(item == 3, steps, response),  # an item that everyone got right
            "age": (40 + ability + rng.normal(size=n_persons))[person],
            "school": person % 30,
        }
    )


@pytest.fixture
def as_bank(monkeypatch):
    """Return a function that fits a small model as if its items were thousands."""

    def fit(call):
        with monkeypatch.context() as patch:
            for module in (banks, priors, rank, sample):
                patch.setattr(module, "MANY_COLUMNS", 10)
            patch.setattr(banks, "_SPARSE_SHARE", 1.1)
            patch.setattr(banks, "_MOST_ON_GRID", 10)
            patch.setattr(blocks, "_LARGEST_BLOCK", 6)
            patch.setattr(fitting, "_MOST_WHOLE_COVARIANCE", 10)
            patch.setattr(missing.MissingRows.pieces, "__defaults__", (5_000,))
            return call()

    return fit


MANY, FEW = bank(500, 24, 10), bank(14, 150, 150)
MIXED = bank(400, 24, 10, steps=2).assign(half=lambda rows: rows["person"] % 2)
MIXED.loc[MIXED["item"] < "i010", "response"] //= 2
FITS = {
    "Rasch": lambda: eirm.fit("response ~ item + age + (1|person)", MANY),
    "few persons": lambda: eirm.fit("response ~ 0 + item + age + (1|person)", FEW),
    "partial credit": lambda: eirm.fit(
        "response ~ 0 + item:step + (1|person)", bank(200, 24, 10, steps=2), family="adjacent"
    ),
    "2PL": lambda: eirm.fit_irt(MANY, "2pl"),
    "3PL": lambda: eirm.fit_irt(MANY, "3pl"),
    "mixed formats in groups": lambda: eirm.fit_irt(
        eirm.Responses.from_long(MIXED, person="person", item="item", response="response"),
        {"i00*": "2pl", "i01*": "gpcm", "i02*": "grm"},
        group="half",
        reference=0,
    ),
    "2PL with a regression": lambda: eirm.fit(
        "response ~ 0 + item + age + (1|person)", MANY, discrimination="0 + item", spread="age"
    ),
}


@pytest.mark.parametrize("name", FITS)
def test_estimates_and_errors_are_those_of_the_dense_route(name, as_bank):
    structured, dense = as_bank(FITS[name]), FITS[name]()
    assert isinstance(structured.fitted.covariance, FactoredCovariance)
    assert isinstance(dense.fitted.covariance, np.ndarray)
    assert structured.converged
    assert structured.llf == pytest.approx(dense.llf, abs=2e-3)
    np.testing.assert_allclose(structured.params, dense.params, atol=2e-3)
    np.testing.assert_allclose(structured.bse, dense.bse, rtol=1e-3)
    products = np.outer(dense.bse, dense.bse)
    correlations = (model.cov_params() / products for model in (structured, dense))
    np.testing.assert_allclose(*correlations, atol=1e-3)
    np.testing.assert_allclose(structured.varcorr()["se"], dense.varcorr()["se"], rtol=1e-3)
    for own, expected in zip(
        *([m.difficulties(), m.abilities()] for m in (structured, dense)), strict=True
    ):
        pd.testing.assert_frame_equal(own, expected, rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("discrimination", [None, "0 + item"])
def test_clustered_errors_are_those_of_the_dense_route(discrimination, as_bank):
    def fit():
        return eirm.fit(RASCH, MANY, discrimination=discrimination, cluster="school")

    np.testing.assert_allclose(as_bank(fit).bse, fit().bse, rtol=1e-3)


@pytest.mark.parametrize("name", ["Rasch", "2PL"])
def test_a_saved_bank_keeps_its_errors_and_scores(name, as_bank, tmp_path):
    model = as_bank(FITS[name])
    model.save(tmp_path / "bank.json")
    loaded = eirm.load(tmp_path / "bank.json")
    assert isinstance(loaded.fitted.covariance, FactoredCovariance)
    np.testing.assert_allclose(loaded.bse, model.bse, rtol=1e-8)
    pd.testing.assert_frame_equal(loaded.difficulties(), model.difficulties())
    some = MANY[MANY["person"] < 20]
    pd.testing.assert_frame_equal(loaded.abilities(data=some), model.abilities(data=some))
    assert np.isfinite(loaded.plausible_values(2, data=some, seed=1)).all(axis=None)


def test_only_a_sparse_bank_takes_the_structured_route(monkeypatch):
    class ChosenError(Exception):
        pass

    def report(compressed, nagq):
        raise ChosenError(banks.is_bank(compressed, nagq))

    monkeypatch.setattr(choice, "is_bank", report)
    for shape, expected in (((900, 600, 20), True), ((300, 600, 200), False)):
        with pytest.raises(ChosenError, match=str(expected)):
            eirm.fit(RASCH, bank(*shape))
    with pytest.raises(ChosenError, match="False"):  # these contrasts leave no structure
        eirm.fit("response ~ C(item, contr.sum) + (1|person)", bank(900, 600, 20))


def test_anova_tells_whether_two_banks_are_nested():
    rows = bank(500, 520, 20)
    plain, by_age, by_school = (
        eirm.fit(f"response ~ 0 + item {terms} + (1|person)", rows)
        for terms in ("", "+ age", "+ school + I(school^2)")
    )
    assert plain.spaces.outside(by_age.spaces) == []
    assert by_age.spaces.outside(by_school.spaces) == ["fixed effects"]


def test_a_few_new_items_are_linked_to_a_large_bank(as_bank, monkeypatch):
    known = eirm.fit_irt(MANY, "2pl").items.iloc[4:]
    dense = eirm.fit_irt(MANY, "2pl", fixed=known)
    monkeypatch.setattr(choice.GridLikelihood, "build", None)
    structured = as_bank(lambda: eirm.fit_irt(MANY, "2pl", fixed=known))
    assert len(structured.params) < 10
    np.testing.assert_allclose(structured.bse, dense.bse, rtol=1e-3)


def test_starting_correlations_from_a_list_of_responses_are_those_from_the_table(monkeypatch):
    rng = np.random.default_rng(0)
    arguments = rng.integers(-1, 2, (80, 9)), rng.random(80), rng.integers(2, size=80)
    expected = start.rest_correlations(*arguments)
    monkeypatch.setattr(start, "_MANY_ITEMS", 0)
    np.testing.assert_allclose(start.rest_correlations(*arguments), expected, atol=1e-5)


def test_a_pool_of_some_hundred_items_is_fitted_as_a_bank(monkeypatch):
    pool = bank(2_500, 210, 10)
    structured = eirm.fit_irt(pool, "1pl")
    monkeypatch.setattr(banks, "_LEAST_POOL", 210)
    dense = eirm.fit_irt(pool, "1pl")
    assert not isinstance(structured._fit.information, np.ndarray)
    assert isinstance(dense._fit.information, np.ndarray)
    assert structured.llf == pytest.approx(dense.llf, abs=1e-4)
    np.testing.assert_allclose(structured.bse, dense.bse, rtol=1e-3)


@pytest.mark.parametrize(("in_booklets", "n_blocks"), [(True, 3), (False, 1)])
def test_persons_who_only_start_alike_share_a_block(in_booklets, n_blocks):
    person, stratum = np.divmod(np.arange(300 * 40), 40)
    rng = np.random.default_rng(1)
    drawn = np.where(stratum == 0, person % 3, rng.integers(9, size=len(person)))
    item = 9 * stratum + (person % 3 if in_booklets else drawn)
    rows = pd.DataFrame({"person": person, "item": pd.Categorical(item), "age": np.cos(person)})
    model = eirm.fit(f"{RASCH} + age", rows.assign(response=rng.integers(2, size=len(rows))))
    assert len(choice.choose_likelihood(model._fit.problem, 1).quadrature.blocks) == n_blocks


def test_polynomials_give_a_pool_the_errors_of_the_exact_information(monkeypatch):
    pool = bank(4_200, 105, 15)
    by_polynomials = eirm.fit_irt(pool, "2pl")
    monkeypatch.setattr("eirm.likelihood.grid.integrals._MANY_COLUMNS", 1_000)
    change = (by_polynomials.bse / eirm.fit_irt(pool, "2pl").bse - 1).abs().max()
    assert 0 < change < 3e-4
