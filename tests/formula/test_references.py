"""Designs against R's model.matrix, lme4's random terms, patsy and formulaic."""

import json
import re
from pathlib import Path

import formulaic
import numpy as np
import patsy
import pytest
from numpy.testing import assert_allclose

R = json.loads((Path(__file__).parents[1] / "reference/formula/designs.json").read_text())


def cases(kind, having="formula"):
    chosen = [case for case in R[kind] if having in case]
    return pytest.mark.parametrize("case", chosen, ids=[case["formula"] for case in chosen])


def assert_digest(matrix, expected):
    rows = np.arange(1.0, len(matrix) + 1)
    digest = matrix.T @ np.column_stack([np.sin(rows), np.cos(rows**2)])
    assert_allclose(digest, np.reshape(expected, (-1, 2)), rtol=1e-9, atol=1e-9)


def in_r_spelling(labels):
    plain = [re.sub(r"\[(?:T\.)?(\w+)\]", r"\1", label) for label in labels]
    renamed = {"Intercept": "(Intercept)", "True": "TRUE", "False": "FALSE"}
    return [re.sub("|".join(renamed), lambda m: renamed[m[0]], label) for label in plain]


@cases("spelled")
@pytest.mark.parametrize("person", [None, "id"])
def test_spellings_mean_what_they_do_in_r(case, person, table, build, expand):
    long = expand(build(case["formula"], table, person=person)[0])
    assert_digest(long[:, :-1], case["digest"])
    assert_digest(long[:, -1:], case.get("offset", [0, 0]))


@cases("generated")
def test_generated_formulas_have_r_columns_in_r_order(case, table, build, expand):
    design, _ = build(case["formula"], table, person="id")
    assert in_r_spelling(design.columns) == case["names"]
    assert_digest(expand(design)[:, :-1], case["digest"])


@cases("spelled", having="new")
def test_transforms_carry_over_to_new_rows_as_in_r(case, table, build, expand):
    _, recipe = build(case["formula"], table)
    new = table.head(5).assign(x=[0.1, 1, 2, 4.5, 6])
    assert_digest(expand(recipe.design(new))[:, :-1], case["new"])


@cases("bars")
def test_random_terms_are_lme4s(case, table, build):
    design, _ = build(case["formula"], table)
    ours = {}
    for grouping in design.groupings:
        for block in np.split(np.arange(len(grouping.columns)), np.cumsum(grouping.blocks)[:-1]):
            names = in_r_spelling(grouping.columns[k] for k in block)
            ours[grouping.name, *(n.replace("'", '"') for n in names)] = grouping, block
    assert len(ours) == len(case["blocks"])
    for expected in case["blocks"]:
        grouping, block = ours[expected["grouping"], *expected["names"]]
        assert grouping.levels.tolist() == expected["levels"]
        indicators = np.eye(len(grouping.levels))[grouping.index]
        values = grouping.matrix[design.types.index][:, block]
        z = (indicators[:, :, None] * values[:, None, :]).reshape(len(table), -1)
        assert_digest(z, expected["digest"])


@pytest.mark.parametrize(
    "right",
    [
        "C(k)",
        "C(b, Treatment('b2'))",
        'C(b, Treatment(reference="b3")):x + x',
        "C(b, Treatment(1))",
        "C(b, Treatment(-1))",
        "C(b, levels=['b3', 'b1', 'b2'])",
        "C(item, Sum)",
        "C(item, Helmert)",
        "C(item, Poly)",
        "C(item, Diff)",
        "C(b, [[1, 0], [-1, 2], [0, 3]])",
        'Q("a b") + Q("x.1")',
        "center(x) + standardize(z)",
        "np.log(x) + I(k ** 2) + np.where(x > 2, x, 0)",
        "I(x - x.mean()) + I((x - 2).abs())",
        "I((x > 2) & ~flag)",
        "bs(x, df=5, include_intercept=True) - 1",
    ],
)
def test_patsy_spellings(right, table, build, expand):
    expected = patsy.dmatrix(right, table.drop(columns="C"))
    assert_allclose(expand(build(right, table)[0])[:, :-1], expected, atol=1e-12)


@pytest.mark.parametrize(
    "right",
    [
        "item*g + `a b`",
        "0 + item:a + np.log(x+1)",
        'C(b,Treatment("b2"))*x + Q("a b")',
        "C(item,Sum) + C(b, Poly) + C(k)",
        "poly(x,2) + bs(z, df = 4) + I(-x**2)",
    ],
)
def test_labels_are_formulaics(right, table, build):
    frame = table.drop(columns="C").astype(dict.fromkeys(["item", "g", "a", "b"], "category"))
    assert build(right, frame)[0].columns == tuple(formulaic.model_matrix(right, frame).columns)
