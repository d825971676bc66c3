"""``fixed=`` gives the same link from a model, its file, its table and that table's file."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference.saved.kinds import RASCH, exam, fitted

import eirm
from eirm.reporting import export

NEW = exam(200, seed=3)


@pytest.mark.parametrize(("kind", "response"), [("irt_3pl", "y"), ("irt_mixed", "mixed")])
def test_every_form_of_a_bank_gives_one_link(kind, response, tmp_path):
    bank, options = fitted(kind), {"person": "id", "response": response}
    bank.save(tmp_path / "bank.json")
    export(bank.items, tmp_path / "items.csv")
    export(bank.items, tmp_path / "items.xlsx")
    expected = eirm.fit_irt(NEW, "gpcm", fixed=bank, **options)
    for path in tmp_path.iterdir():
        linked = eirm.fit_irt(NEW, "gpcm", fixed=path, **options)
        assert_allclose(linked.groups, expected.groups, rtol=1e-6)
        assert linked.llf == pytest.approx(expected.llf)


def test_a_formula_takes_the_items_of_fit_irt():
    expected = eirm.fit_irt(NEW, "3pl", fixed=fitted("irt_3pl"), person="id", response="y")
    linked = eirm.fit(RASCH, NEW, fixed=fitted("irt_3pl"))
    assert linked.llf == pytest.approx(expected.llf, abs=1e-4)
    assert linked.params["mean(id)"] == pytest.approx(expected.groups["mean"].item(), abs=1e-4)


def test_a_table_of_difficulties_holds_what_its_model_holds(tmp_path):
    export(fitted("rasch").difficulties(), tmp_path / "b.csv")
    first, second = (eirm.fit(RASCH, NEW, fixed=f) for f in (fitted("rasch"), tmp_path / "b.csv"))
    assert_allclose(first.params, second.params, atol=1e-6)


def test_a_table_of_coefficients_holds_nothing_of_last_years_persons():
    formula, options = "y ~ 0 + item + group + (1|id)", {"spread": "group"}
    bank = eirm.fit(formula, exam(), fixed={"item[a]": -2.0}, **options)
    assert "mean(id)" in bank.params
    first, second = (
        eirm.fit(formula, NEW, fixed=own, **options) for own in (bank, bank.estimates.table())
    )
    assert_allclose(first.params, second.params, atol=1e-6)


def test_a_table_of_contrasts_is_refused():
    with pytest.raises(eirm.OptionError, match="which levels"):
        eirm.fit("y ~ item + (1|id)", NEW, fixed=fitted("weights").estimates.table().drop("ses"))


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"name": ["a"], "b": [0.0]}, "no column 'item'"),
        ({"term": [], "estimate": []}, "no items"),
        ({"item": ["a", None], "b": [0.0, 1.0]}, "Rows 3 .* have no item"),
        ({"item": ["a", "a"], "b": [0.0, 1.0]}, "twice"),
        ({"item": ["a", "b"], "b": ["0.5", "hard"]}, "number"),
    ],
)
def test_a_file_that_is_no_bank_is_refused(table, words, tmp_path):
    pd.DataFrame(table).to_csv(tmp_path / "items.csv", index=False)
    with pytest.raises(eirm.EirmError, match=words):
        eirm.fit(RASCH, NEW, fixed=tmp_path / "items.csv")


def test_a_graded_bank_is_held_beside_a_latent_regression(mixed):
    bank = eirm.fit_irt(mixed, "grm", person="id", response="score")
    options = {"family": "cumulative", "discrimination": "0 + item"}
    by_formula = eirm.fit("score ~ 0 + item:step + (1|id)", mixed, **options)
    formula = "score ~ 0 + item:step + ses + group + (1|id)"
    one, other = (eirm.fit(formula, mixed, fixed=b, **options) for b in (bank, by_formula))
    assert one.params["ses"] == pytest.approx(other.params["ses"], abs=1e-3)
    assert one.llf == pytest.approx(other.llf, abs=1e-2)


def test_the_mean_ability_does_not_depend_on_the_names_of_the_testlets(mixed):
    bank = eirm.fit("y ~ 0 + item + (1|id)", mixed[mixed["id"] < 30])
    formula = "y ~ 0 + item + (1|id) + diag(0 + half|id)"
    renamed = mixed.assign(half=mixed["half"].map({"odd": "a", "even": "b"}))
    one, other = (eirm.fit(formula, rows, fixed=bank).params for rows in (mixed, renamed))
    label = "mean(Intercept|id)"
    assert one[label] == pytest.approx(other[label], abs=1e-3)
