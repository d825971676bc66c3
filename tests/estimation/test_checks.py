"""Warnings that must be true, and must say what to do."""

import pandas as pd
import pytest

import eirm


@pytest.mark.parametrize("terms", ["wave + (1|id)", "(1|id) + (1|id:wave)", "(0 + wave|id)"])
def test_rows_that_the_formula_tells_apart_are_no_duplicates(mixed, terms):
    later = mixed.assign(wave="post", y=mixed["hits"] // 2)
    waves = pd.concat([mixed.assign(wave="pre"), later])
    assert eirm.fit(f"y ~ item + {terms}", waves).warnings == ()
    with pytest.warns(eirm.EirmWarning, match="3 rows are duplicates"):
        eirm.fit(f"y ~ item + {terms}", pd.concat([waves, later[:3]]))


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        ("half + item", r"'item' already determines 'half'. Take 'half' out, or write \(1\|item\)"),
        ("item + half", "'item' already determines 'half'"),
        ("ses + I(2 * ses)", "repeat each other"),
        ("ses + I(0 * ses + 3)", "does not vary"),
        ("half:third:group", "more columns than the rows can tell apart"),
    ],
)
def test_the_aliasing_warning_names_the_cause(mixed, terms, words):
    with pytest.warns(eirm.EirmWarning, match=words):
        eirm.fit(f"y ~ {terms} + (1|id)", mixed)


@pytest.mark.parametrize("family", ["adjacent", "cumulative"])
@pytest.mark.parametrize("terms", ["half", "0 + item"])
def test_ordered_scores_get_steps_when_the_formula_has_none(mixed, family, terms):
    plain = eirm.fit(f"score ~ {terms} + (1|id)", mixed, family=family)
    spelt = eirm.fit(f"score ~ {terms} + step + (1|id)", mixed, family=family)
    pd.testing.assert_series_equal(plain.params, spelt.params)


def test_two_ordered_scores_are_a_binary_response(mixed):
    ordered = eirm.fit("y ~ half + (1|id)", mixed, family="cumulative")
    assert ordered.llf == pytest.approx(eirm.fit("y ~ half + (1|id)", mixed).llf)
