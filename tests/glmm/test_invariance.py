"""What must not change a fit: row order, labels, units, and the layout of the data."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import eirm


def assert_same(one, two):
    assert one.llf == pytest.approx(two.llf, abs=2e-5)
    assert (one.nobs, one.n_persons) == (two.nobs, two.n_persons)
    assert_allclose(one.params, two.params, atol=1e-5)
    assert_allclose(one.bse, two.bse, rtol=1e-4)


@pytest.mark.parametrize(
    "formula",
    ["y ~ item + ses + time + (1|id)", "y ~ group + (0 + half|id)", "y ~ ses + (1|id) + (1|item)"],
)
def test_row_order_and_person_labels(mixed, formula):
    rng = np.random.default_rng(1)
    names = np.array([f"p{k}" for k in rng.permutation(60)])
    other = mixed.assign(id=names[mixed["id"]]).sample(frac=1, random_state=2)
    one, two = eirm.fit(formula, mixed), eirm.fit(formula, other)
    assert_same(one, two)
    assert_allclose(two.abilities().loc[names], one.abilities(), atol=1e-5)
    assert_allclose(two.predict().sort_index(), one.predict(), atol=1e-5)


def test_swapping_right_and_wrong_changes_signs(mixed):
    one = eirm.fit("y ~ item + group + (1|id)", mixed)
    two = eirm.fit("I(1 - y) ~ item + group + (1|id)", mixed)
    assert_allclose(two.params, -one.params, atol=1e-6)
    assert_allclose(two.abilities("wle")["ability"], -one.abilities("wle")["ability"], atol=1e-6)


@pytest.mark.parametrize(
    ("formula", "slope"),
    [
        ("y ~ item + x + (1|id)", "x"),
        ("y ~ 0 + x + item + (1|id)", "x"),
        ("y ~ half * x + (1|id)", "half[T.odd]:x"),
        ("y ~ C(third, Sum) * x + (1|id)", "x"),
        ("y ~ x + (1|id) + (1|item)", "x"),
    ],
)
@pytest.mark.parametrize(("origin", "unit"), [(1e5, 1), (0, 1e5), (1.7e9, 1e3), (0, 1e-6)])
def test_origin_and_unit_of_a_covariate(mixed, formula, slope, origin, unit):
    one = eirm.fit(formula, mixed.assign(x=mixed["ses"]))
    two = eirm.fit(formula, mixed.assign(x=origin + unit * mixed["ses"]))
    assert two.converged
    assert two.llf == pytest.approx(one.llf, abs=1e-6)
    assert two.params[slope] * unit == pytest.approx(one.params[slope], abs=1e-5)
    assert two.bse[slope] * unit == pytest.approx(one.bse[slope], rel=1e-4)
    assert_allclose(two.predict(), one.predict(), atol=1e-5)


def test_origin_of_a_random_slope(mixed):
    one = eirm.fit("count ~ time + (1 + time|id)", mixed, family="poisson", nagq=1)
    far = mixed.assign(time=mixed["time"] + 1e5)
    two = eirm.fit("count ~ time + (1 + time|id)", far, family="poisson", nagq=1)
    assert two.llf == pytest.approx(one.llf, abs=1e-6)
    assert two.varcorr()["sdcor"][1] == pytest.approx(one.varcorr()["sdcor"][1], abs=1e-5)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("item * group + (1|person)", {}),
        ("0 + item + scale(ses) + (1|person)", {"link": "probit"}),
        ("bundle * group + (0 + bundle|person)", {"nagq": 1}),
        ("item + group + flag + diag(0 + group|person)", {"person_weights": "w"}),
        ("item + group + (0 + group:bundle|person)", {"nagq": 1}),
        ("item + group + (1|person)", {"cluster": "school", "person_weights": "w"}),
        ("group + (1|school/person) + (1|item)", {}),
        ("0 + item:step + group + (1|person)", {"family": "adjacent"}),
        ("item + step + (1|person)", {"family": "cumulative"}),
    ],
)
@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.filterwarnings("ignore:The design leaves")
def test_wide_against_long(formula, options, missing):
    scored = {"model": "pcm", "max_scores": [1, 2, 2, 3, 2, 2]} if "family" in options else {}
    exam = eirm.simulate(
        400, 6, gap=0.5, bundles=2, schools=40, missing=missing, seed=4, **scored
    ).with_dif("group", "focal", ["item2"], name="flag")
    rng = np.random.default_rng(0)
    extra = {"w": rng.integers(0, 4, 400), "ses": rng.choice([-1, 0.5, 2, np.nan], 400)}
    exam = exam.with_properties(persons=pd.DataFrame(extra, index=exam.persons))
    wide = eirm.fit(f"response ~ {formula}", exam, **options)
    long = eirm.fit(f"response ~ {formula}", exam.to_long(), **options)
    assert_same(wide, long)
    assert wide.notes == long.notes
    assert wide.abilities().index.tolist() == long.abilities().index.tolist()
    assert_allclose(wide.abilities(), long.abilities(), atol=1e-5)
    assert_allclose(wide.residuals(), long.residuals(), atol=1e-5)
    assert wide.residuals().index.names == ["person", "item"]


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_other_frame_libraries(mixed, convert):
    formula = "y ~ item + ses + (1|id)"
    assert_same(eirm.fit(formula, convert(mixed)), eirm.fit(formula, mixed))


def test_later_changes_to_the_frame_leave_the_result_alone(mixed):
    mixed["y"] = mixed["y"].astype(np.int8)
    mixed["id"] = mixed["id"].astype("category")
    untouched = eirm.fit("y ~ item + ses + (1|id)", mixed.copy())
    model = eirm.fit("y ~ item + ses + (1|id)", mixed)
    mixed.loc[:, "y"] = np.int8(0)
    mixed.loc[:100, "id"] = 3
    assert_allclose(model.abilities(), untouched.abilities())
    assert_allclose(model.residuals(), untouched.residuals())


@pytest.mark.parametrize("covariate", ["group", "ses"])
def test_counts_from_responses_stay_counts(covariate):
    exam = eirm.simulate(300, 4, model="pcm", max_scores=3, covariates={"ses": 0.3}, seed=1)
    formula = f"response ~ item + {covariate} + (1|person)"
    assert_same(*(eirm.fit(formula, data, family="poisson") for data in (exam, exam.to_long())))


def test_the_name_of_the_item_column(mixed):
    mixed.loc[mixed["item"] == "b", "score"] = mixed["score"].clip(upper=1)
    one = eirm.fit("score ~ item + step + (1|id)", mixed, family="adjacent")
    renamed = mixed.rename(columns={"item": "task"})
    assert_same(one, eirm.fit("score ~ task + step + (1|id)", renamed, family="adjacent"))


def test_a_whole_number_beside_step_is_not_taken_for_the_items(mixed):
    mixed = mixed.drop(columns="item").assign(age=mixed["id"] % 30)
    formula = "score ~ 0 + step + step:age + (1|id)"
    as_floats = eirm.fit(formula, mixed.astype({"age": float}), family="adjacent")
    assert_same(eirm.fit(formula, mixed, family="adjacent"), as_floats)
