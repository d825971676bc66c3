import copy
import datetime as dt
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from eirm.errors import DataError, EirmError
from eirm.formula import (
    Recipe,
    build_design,
    from_json_value,
    parse,
    parse_one_sided,
    read_response,
    to_json_value,
)

RICH = (
    "C(item, Sum) * relevel(g, 'm') + scale(x) + poly(z, 2) + bs(x, 4) + ns(z, 2) + cut(z, 3)"
    " + C(b, {'u': [1, 0, -1], 'v': [1, -2, 1]}) + C(b, Helmert(scale=T)) + ordered(k) + flag"
    " + as.numeric(b) + I(x - mean(log(x))) + factor(a, labels=c('p', 'q')) + C(b, base=2)"
    " + offset(center(z)) - center(k) + (1 + standardize(x)|id) + (1|cut(x, 2))"
)


def as_saved(value):
    return json.loads(json.dumps(value, allow_nan=False))


def reloaded(recipe):
    return Recipe.from_dict(as_saved(recipe.to_dict()))


@pytest.mark.parametrize("steps", [None, ["low", "high"]])
def test_a_reloaded_recipe_gives_identical_designs(steps, table, build, expand):
    _, recipe = build(RICH + (" + item:step" if steps else ""), table, steps=steps)
    again, new = reloaded(recipe), table.iloc[[3, 30, 11]]
    expected, design = recipe.design(new), again.design(new)
    assert design.columns == expected.columns
    assert_array_equal(expand(design), expand(expected))
    for ours, theirs in zip(design.groupings, expected.groupings, strict=True):
        assert (ours.name, list(ours.levels)) == (theirs.name, list(theirs.levels))
        assert_array_equal(ours.matrix, theirs.matrix)
    assert again.to_dict() == recipe.to_dict()


def test_one_sided_and_reduced_recipes_and_the_response_are_kept(table, build):
    assert reloaded(build_design(parse_one_sided("0 + b"), table)[1]).terms == {"b": ("b",)}
    reduced = reloaded(build("(x|id) + (1|item)", table)[1].with_groupings(["item"]))
    assert [g.name for g in reduced.design(table[["item"]]).groupings] == ["item"]
    formula = reloaded(build_design(parse("I(x > mean(x)) ~ 1"), table)[1]).formula
    assert read_response(formula, table.nlargest(3, "x"), "binary").values.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    "labels",
    [
        [2**62 + 1, -1],
        [0.1 + 0.2, 5e-324, -np.inf, 1.0],
        np.float32([0.1, 0.7]),
        [True, False],
        ["1", "nan", "é\n"],
        pd.Index([1, 2.5, "a", False], dtype=object),
        [b"\xff", b"a"],
        [Decimal("1.10"), Decimal("2")],
        [dt.date(2020, 1, 2), dt.date(1900, 1, 1)],
        [dt.time(9), dt.time(9, 30)],
        pd.to_datetime(["2020-01-01 00:00:00.000000001", "2021-06-01 00:00:00.0"]),
        pd.to_datetime(["2020-01-01", "2020-07-01"]).tz_localize("Europe/Vienna"),
        pd.to_datetime(["2020-01-01", "2020-07-01"], utc=True),
        pd.to_timedelta([1, 90], unit="min"),
        pd.period_range("2020Q1", periods=2, freq="Q"),
        pd.IntervalIndex.from_breaks([0, 1.5, np.inf], closed="left"),
        pd.IntervalIndex.from_breaks([0, 1, 2]),
        pd.Index([("a", 1), ("a", (2.0, None))], tupleize_cols=False),
    ],
    ids=lambda labels: type(labels[0]).__name__,
)
def test_labels_keep_their_types(labels, build, expand):
    column = pd.Categorical.from_codes(range(len(labels)), labels)
    frame = pd.DataFrame({"y": 0, "g": column})
    design, recipe = build("0 + g + (1|g)", frame)
    again, fitted = reloaded(recipe), recipe.variables["g"].levels.tolist()
    levels = again.variables["g"].levels.tolist()
    assert [(type(v), v, str(v)) for v in levels] == [(type(v), v, str(v)) for v in fitted]
    assert again.design(frame).columns == design.columns
    assert_array_equal(expand(again.design(frame)), expand(design))


def test_arrays_keep_their_shape_and_every_bit():
    for array in (np.array([[np.nan, -np.inf], [1 / 3, -0.0]]), np.zeros((0, 2)), np.array(2.0)):
        again = from_json_value(as_saved(to_json_value(array)))
        assert (again.shape, again.tobytes()) == (array.shape, array.tobytes())
    with pytest.raises(DataError, match="cannot be saved"):
        to_json_value(object())


@pytest.mark.parametrize(
    "right",
    [
        "(1|id) + (1|item) + (1|id:a)",
        "(1|school/id) + (1|school:item)",
        "(1|factor(id)) + I(id == 'other')",
    ],
)
def test_no_id_is_stored(right, table, build):
    text = json.dumps(build(right, table)[1].to_dict())
    assert not any(label in text for label in table["id"])


def test_a_stored_formula_is_checked_like_a_typed_one(table, build):
    stored = build("scale(x)", table)[1].to_dict()
    with pytest.raises(DataError, match="damaged: it lacks 'scale"):
        Recipe.from_dict({**stored, "state": {}})
    stored["formula"]["text"] = "y ~ x.to_csv('out.csv')"
    with pytest.raises(DataError, match="Unknown function"):
        Recipe.from_dict(stored)


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(min(len(value), 2)):
            yield from places(value[key], (*path, key))


def test_damage_anywhere_gives_only_our_errors(table, build):
    right = "C(b, Poly) + poly(x, 2) + as.numeric(a) + step + (1|cut(z, 2))"
    stored, refused = as_saved(build(right, table, steps=[1, 2])[1].to_dict()), 0
    for path in list(places(stored))[1:]:
        for damage in (None, "x", 3, [], {"x": 1}):
            owner = damaged = copy.deepcopy(stored)
            for key in path[:-1]:
                owner = owner[key]
            owner[path[-1]] = damage
            try:
                Recipe.from_dict(damaged).design(table.head(2))
            except EirmError:
                refused += 1
    assert refused > 300
