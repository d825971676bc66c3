import json

import numpy as np
import pytest

import eirm
from eirm.results import spaces

NESTED = [
    ("half + (1|id)", "0 + item + (1|id)"),
    ("ses + (1|id)", "poly(I(2020 + ses), 2) + (1|id)"),
    ("group + (1|id)", "0 + renamed + ses + (1|id)"),
    ("offset(ses) + (1|id)", "ses + (1|id)"),
    ("half", "half + (1|id)"),
    ("half + (1|id)", "half + (0 + half|id)"),
    ("half + (1|id)", "half + diag(0 + group|id)"),
    ("half + (1|id)", "half + (1|id) + (1|item)"),
]
NOT_NESTED = [
    ("group + (1|id)", "poly(ses, 2) + (1|id)", "fixed"),
    ("half + (1|id)", "third + (1|id)", "fixed"),
    ("I(ses > 0) + (1|id)", "ses + half + (1|id)", "fixed"),
    ("offset(time) + (1|id)", "ses + (1|id)", "fixed"),
    ("1 + (1|item)", "half + (1|id)", "random"),
    ("1 + (1|id)", "half + diag(0 + half|id)", "random"),
    ("1 + (1|id) + (1|half)", "ses + (1|id) + (1|third)", "random"),
]


def fit(terms, frame):
    renamed = frame["group"].map({"F": "z", "M": "a"})
    return eirm.fit(f"y ~ {terms}", frame.assign(renamed=renamed), nagq=1)


@pytest.mark.parametrize(("small", "large"), NESTED)
def test_nested_models_get_a_test(mixed, small, large):
    comparison = eirm.anova(fit(small, mixed), fit(large, mixed))
    assert comparison.tests[0] is not None
    assert "could not be checked" not in str(comparison)


@pytest.mark.parametrize(("small", "large", "part"), NOT_NESTED)
def test_other_models_get_none(mixed, small, large, part):
    comparison = eirm.anova(fit(small, mixed), fit(large, mixed))
    assert comparison.tests == (None,)
    assert f"lacks {part} effects" in comparison.notes[0]


def test_the_verdict_survives_another_row_order_and_other_labels(mixed):
    other = mixed.sample(frac=1, random_state=1).assign(id=lambda d: 99 - d["id"])
    small = fit("group + (1|id)", mixed).spaces
    assert small.outside(fit("group + ses + (1|id)", other).spaces) == []
    assert small.outside(fit("poly(ses, 2) + (1|id)", other).spaces) == ["fixed effects"]


def test_wide_and_long_data_compare():
    exam = eirm.simulate(150, 6, seed=1)
    small = eirm.fit("response ~ group + (1|person)", exam).spaces
    for terms, lacking in [("item * group", []), ("item", ["fixed effects"])]:
        large = eirm.fit(f"response ~ {terms} + (1|person)", exam.to_long())
        assert small.outside(large.spaces) == lacking


def test_the_rating_scale_lies_within_the_partial_credit_model(mixed):
    rating, partial, other = (
        eirm.fit(f"score ~ {terms} + (1|id)", mixed, family="adjacent").spaces
        for terms in ("item + step", "0 + item:step", "step + half:step")
    )
    assert rating.outside(partial) == []
    assert other.outside(rating) == ["fixed effects"]


def test_a_sample_of_many_rows_gives_the_same_verdicts(mixed, monkeypatch):
    monkeypatch.setattr(spaces, "_MOST_ROWS", 200)
    small = fit("half + (1|id)", mixed).spaces
    assert small.outside(fit("item + (1|id)", mixed).spaces) == []
    assert small.outside(fit("third + (1|id)", mixed).spaces) == ["fixed effects"]


def test_stored_spaces_are_small_and_still_decide(verbal, tmp_path):
    def stored(terms):
        model = eirm.fit(f"r2 ~ {terms} + (1|id)", verbal)
        model.save(path := tmp_path / "model.json")
        assert len(str(json.loads(path.read_text())["sample"]["comparison"])) < 10_000
        return eirm.load(path)

    small = stored("btype + Gender")
    assert eirm.anova(small, stored("item * Gender")).tests[0].df == 44
    assert eirm.anova(small, stored("item + Anger")).tests == (None,)


def test_other_numbers_of_trials_are_other_data(mixed):
    three = eirm.fit("cbind(hits, 3 - hits) ~ 1 + (1|id)", mixed)
    with pytest.raises(eirm.DataError, match="trials"):
        eirm.anova(three, eirm.fit("cbind(hits, 4 - hits) ~ half + (1|id)", mixed))
    one = eirm.fit("cbind(y, 1 - y) ~ 1 + (1|id)", mixed)
    assert np.isfinite(eirm.anova(one, eirm.fit("y ~ half + (1|id)", mixed)).tests[0].pvalue)


def test_models_take_names(mixed):
    small, large = fit("half", mixed), fit("item", mixed)
    assert list(eirm.anova({"Rasch": large, "LLTM": small}).table.index) == ["LLTM", "Rasch"]
    assert list(eirm.anova(small, large, names=["a", "b"]).table.index) == ["a", "b"]
    with pytest.raises(eirm.OptionError, match="different name"):
        eirm.anova(small, large, names=["a", "a"])


def test_results_of_fit_irt_compare_with_each_other_and_with_fit():
    exam = eirm.simulate(500, 5, seed=1)
    items = list(exam.items)

    def with_anchor(anchor):
        return eirm.fit_irt(exam, "2pl", group="group", reference="reference", anchor=anchor)

    first_free, plain = with_anchor(items[1:]), eirm.fit_irt(exam, "2pl")
    assert eirm.anova(first_free, with_anchor(items[2:])).tests[0].df == 2
    assert eirm.anova(first_free, with_anchor(items[:3])).tests == (None,)
    regression = eirm.fit("response ~ item + group + (1|person)", exam)
    assert "lacks fixed effects" in eirm.anova(regression, plain).notes[0]
    assert eirm.anova(regression, first_free).notes == ()
