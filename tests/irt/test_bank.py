from functools import cache

import pandas as pd
import pytest

import eirm
from eirm import OptionError


@cache
def exam():
    return eirm.simulate(1500, 10, model="3pl", groups=1, seed=3)


@cache
def bank(model, scaling=1.0):
    return eirm.fit_irt(exam(), model, scaling=scaling)


@pytest.mark.parametrize("asked", ["1pl", "2pl", "3pl"])
@pytest.mark.parametrize(("model", "scaling"), [("3pl", 1.0), ("3pl", 1.7), ("2pl", 1.7)])
def test_a_bank_keeps_its_curves_whatever_model_is_asked_for(model, scaling, asked):
    known = bank(model, scaling)
    for fixed in (known, known.items):
        again = eirm.fit_irt(exam(), asked, fixed=fixed)
        assert again.scaling == scaling
        pd.testing.assert_frame_equal(again.items[["a", "b", "c"]], known.items[["a", "b", "c"]])
        assert again.llf >= known.llf - 1e-6
    assert "The origin is set by the fixed b." in repr(again)
    assert "The unit is set by the fixed a." in repr(again)


def test_another_scaling_reports_the_same_curves():
    known = bank("2pl", 1.7)
    again = eirm.fit_irt(exam(), fixed=known.items.round(2), scaling=1.0)
    assert list(again.items.a) == list(known.items.slope.round(2))
    bare = eirm.fit_irt(exam(), fixed=known.items[["a", "b"]], scaling=1.7)
    assert list(bare.params) == pytest.approx([0, 1], abs=1e-4)


def test_a_bank_may_hold_more_items_than_the_form():
    form = exam().select(items=[7, 2, 4, 5])
    known = bank("3pl").items
    larger, exact = (eirm.fit_irt(form, fixed=rows) for rows in (known, known.loc[form.items]))
    assert list(larger.params) == list(exact.params)
    with pytest.raises(OptionError, match="None of the items"):
        eirm.fit_irt(form, fixed=known.add_prefix("old ", axis=0))


def test_a_table_whose_columns_disagree_is_refused():
    known = bank("2pl").items
    rescaled = known.assign(a=known.a / 1.3, b=1.3 * known.b + 0.5)
    with pytest.raises(OptionError, match="do not agree"):
        eirm.fit_irt(exam(), fixed=rescaled)
    linked = eirm.fit_irt(exam(), fixed=rescaled[["a", "b"]])
    assert list(linked.params) == pytest.approx([0.5, 1.3], abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"discrimination": "0 + item", "guessing": 0.2}])
def test_a_result_of_fit_is_a_bank(options):
    known = eirm.fit("response ~ 0 + item + (1|person)", exam(), priors=None, **options)
    again = eirm.fit_irt(exam(), fixed=known)
    assert again.llf == pytest.approx(known.llf, abs=1e-4)
    assert again.abilities().to_numpy() == pytest.approx(known.abilities().to_numpy(), abs=1e-3)
