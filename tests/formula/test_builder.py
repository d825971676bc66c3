import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from eirm.errors import DataError, FormulaError, OptionError, TooLargeError
from eirm.formula import build_design, complete_rows, parse, parse_one_sided

RICH = "item * g + scale(x) + poly(z, 2) + C(b, Sum):k + offset(z / 50) + (1 + x|id) + (1|school)"


def test_person_terms_do_not_multiply_row_types(data, build):
    design, _ = build("item * g + z + offset(z) + (1|id)", data)
    assert (design.types.matrix.shape[0], design.persons.matrix.shape[0]) == (8, 12)
    own = {design.columns[k] for k in design.persons.matrix.indices}
    assert own == {"g[T.m]", "z"}
    assert not design.types.offset.any()
    assert design.person_labels[design.person].tolist() == data["id"].tolist()
    assert [design.columns[k] for k in design.terms["item:g"]] == list(design.columns[-3:])


def test_random_covariates_and_split_columns_tell_types_apart(data, build):
    assert build("1 + (0 + a|id)", data)[0].types.matrix.shape[0] == 2
    index = build("a + (1|id)", data, split_by=["item"])[0].types.index
    assert len(set(index)) == len(set(zip(index, data["item"], strict=True))) == 4


def test_row_order_and_row_labels_change_nothing(data, build, expand):
    order = np.random.default_rng(0).permutation(len(data))
    shuffled = data.iloc[order].set_axis([0] * len(data))
    assert_allclose(
        expand(build(RICH, shuffled)[0]), expand(build(RICH, data)[0])[order], atol=1e-12
    )


@pytest.mark.parametrize(
    ("right", "person"),
    [
        ("(1|school) + (1|pupil)", "pupil"),
        ("(1|item) + (1|school)", "school"),
        ("(1|item)", "item"),
        ("(1|school/pupil)", "pupil:school"),
        ("item + (1|pupil) + (1|pupil:a)", "pupil"),
        ("(1|id) + (1|id:b)", "id"),
        ("item", None),
    ],
)
def test_default_person(right, person, data, build):
    design, recipe = build(right, data.assign(pupil=data["id"]))
    assert recipe.person == person
    assert [g.name for g in design.groupings[:1]] == ([person] if person else [])
    assert len(design.person_labels) == (len(design.groupings[0].levels) if person else len(data))


def test_a_grouping_that_is_the_persons_comes_first(data, build):
    design, _ = build("(1|id:a) + (1|school/id)", data, person="id")
    assert [g.name for g in design.groupings] == ["id:school", "id:a", "school"]
    with pytest.raises(OptionError, match="Unknown person column 'pupil'"):
        build("item", data, person="pupil")


@pytest.mark.parametrize(
    "ids",
    [
        [10**15, -3, 10**15],
        [7, -3, 7],
        [0.5, 0.25, 0.5],
        [True, False, True],
        pd.to_datetime(["2020-02-01", "2020-01-01", "2020-02-01"]),
        pd.Categorical(["a", "b", "a"], categories=["unused", "b", "a"]),
    ],
)
def test_groupings_of_any_type_are_factors(ids, build):
    (grouping,) = build("(1|id)", pd.DataFrame({"y": 0, "id": ids}))[0].groupings
    assert grouping.index.tolist() == [1, 0, 1]
    assert grouping.levels.tolist() == [ids[1], ids[0]]


def test_blocks_of_one_grouping(data, build):
    (grouping,) = build("diag(1 + b|id) + (1 + x|id) + (0 + a + z||id)", data)[0].groupings
    assert grouping.blocks == (1, 1, 1, 2, 2, 1)
    assert grouping.columns[:5] == ("Intercept", "b[T.b2]", "b[T.b3]", "Intercept.1", "x")


@pytest.mark.parametrize(
    "right",
    [
        "0 + item:step",
        "item + step + g",
        "0 + step + z + z:step",
        "C(step, Sum) * a",
        "item + I(x * (step == 2)) + offset(z * as.numeric(step))",
        "item + g",
    ],
)
def test_steps_are_the_rows_stacked_with_a_step_column(right, data, build, expand):
    stacked = pd.concat([data.assign(step=step) for step in (1, 2, 3)])
    expected, _ = build(right, stacked.astype({"step": "category"}))
    design, recipe = build(f"{right} + (1 + a|id)", data, steps=[1, 2, 3])
    assert design.columns == expected.columns
    assert len(design.types.offset) == 3 * len(design.groupings[0].matrix)
    for made in (design, recipe.design(data)):
        assert_allclose(np.vstack([expand(made, s) for s in range(3)]), expand(expected))


def test_a_single_step_has_no_contrasts(data, build):
    design, recipe = build("a + step", data, steps=[1])
    assert design.columns == ("Intercept", "a[T.a2]")
    assert list(design.terms) == list(recipe.terms) == ["Intercept", "a"]


def test_transforms_of_step_see_each_step_once(data, build, expand):
    design, _ = build("item + scale(as.numeric(step))", data, steps=[1, 2, 3])
    assert [expand(design, step)[0, -2] for step in range(3)] == [-1, 0, 1]


def test_dense_contrasts_on_many_row_types_are_refused(build):
    rows = np.arange(400_000)
    frame = pd.DataFrame({"y": 0, "item": rows % 300, "x": rows / 7})
    with pytest.raises(TooLargeError, match="100,000,000 numbers"):
        build("x + C(item, Diff):x", frame)


def test_misuse_of_step(data, build):
    for right in ("(0 + step|id)", "(1|id:step)"):
        with pytest.raises(FormulaError, match="cannot stand in a random term of 'id"):
            build(right, data, steps=[1, 2])
    for right in ("(1|id) + (1|step)", "(1|id) + (1|item:I(step > 1))"):
        with pytest.raises(FormulaError, match="cannot be a grouping factor"):
            build(right, data, steps=[1, 2])
    with pytest.raises(DataError, match="Rename the column"):
        build("step", data.assign(step=data["k"]), steps=[1, 2])
    with pytest.raises(FormulaError, match="'adjacent' and 'cumulative'"):
        build("item:step", data)
    with pytest.raises(FormulaError, match="mixes step"):
        build("I(scale(x) * (step == 1))", data, steps=[1, 2])


@pytest.mark.parametrize(
    "right",
    [
        "scale(x)",
        "poly(x, 2)",
        "bs(x, 5)",
        "ns(x, 3)",
        "I(x - x.mean())",
        "cut(x, quantile(x) * 2 - 2)",
    ],
)
def test_frequency_gives_what_repeated_rows_give(right, data, build, expand):
    frequency = np.random.default_rng(0).integers(1, 9, len(data))
    repeated = expand(build(right, data.loc[data.index.repeat(frequency)])[0])
    weighted = expand(build(right, data, frequency=frequency)[0])
    assert_allclose(weighted.repeat(frequency, axis=0), repeated, atol=1e-12)


def test_row_wise_terms_are_never_repeated(data, build):
    right = "item + factor(k) + C(b, Treatment('b2')) + relevel(g, 'm') + Q('a b') + np.log(x)"
    design, _ = build(right, data, frequency=np.full(len(data), 10**15))
    assert design.columns == build(right, data)[0].columns


def test_a_pickled_recipe_gives_single_rows_their_fitted_values(data, build, expand):
    right = f"{RICH} + I(x - x.mean()) + relevel(g, 'm') + as.numeric(b) + cut(z, 3) + 0 + flag"
    design, recipe = build(right, data)
    recipe = pickle.loads(pickle.dumps(recipe))
    for row in (0, 17):
        new = recipe.design(data.iloc[[row]].drop(columns="y"))
        assert new.columns == design.columns
        assert_allclose(expand(new)[0], expand(design)[row], atol=1e-12)


def test_new_rows_have_their_own_groupings_or_none(data, build):
    _, recipe = build("item + (1 + x|id)", data)
    new = pd.DataFrame({"item": "i2", "x": [1.0, 2.0, None], "id": "new"}, index=[7, 8, 9])
    rows, dropped = recipe.complete_rows(new)
    assert dropped.by_column == {"x": 1}
    assert recipe.design(rows).groupings[0].levels.tolist() == ["new"]
    design = recipe.design(recipe.complete_rows(new.drop(columns="id"))[0])
    assert design.person_labels.tolist() == design.groupings[0].levels.tolist() == [7, 8]
    assert_array_equal(design.groupings[0].matrix[design.types.index], [[1, 1], [1, 2]])


def test_new_rows_match_levels_by_value(data, build, expand):
    design, recipe = build("b + k", data.astype({"k": "category"}))
    new = data.assign(b=pd.Categorical(data["b"], ["b3", "other", "b2", "b1"]))
    assert_array_equal(expand(recipe.design(new)), expand(design))


def test_new_rows_that_do_not_fit_are_named(data, build):
    _, recipe = build("item + x", data)
    with pytest.raises(DataError, match="item has the unknown level 'i9'"):
        recipe.design(data.assign(item="i9"))
    with pytest.raises(DataError, match="x was numeric"):
        recipe.design(data.assign(x="high"))
    with pytest.raises(DataError, match="Unknown column 'x'"):
        recipe.design(data.drop(columns="x"))


def test_the_recipe_describes_variables_and_terms(data, build):
    _, recipe = build("k + scale(x) + a:step", data, steps=[1, 2])
    assert recipe.terms["a:step"] == ("a", "step")
    assert recipe.variables["k"].levels is None
    assert recipe.variables["scale(x)"].columns == ("x",)
    assert recipe.variables["a"].levels.tolist() == ["a1", "a2"]


def test_categoricals_keep_their_order_and_lose_unused_levels(data, build):
    data["b"] = pd.Categorical(data["b"], ["unused", "b3", "b1", "b2"], ordered=True)
    assert build("b", data)[0].columns == ("Intercept", "b[T.b1]", "b[T.b2]")


def test_empty_and_aliased_columns_stay(data, build, expand):
    long = expand(build("0 + item:a + x + I(2 * x)", data)[0])[:, :-1]
    assert (long.shape[1], np.linalg.matrix_rank(long)) == (10, 5)


def test_names_and_labels_are_never_code(build):
    frame = pd.DataFrame(
        {"y": 0, "1/0": ["{0}", "x:y"] * 2, "scale": [1.0, 2, 3, 4], "I": [2, 1] * 2}
    )
    design, _ = build("C(`1/0`, Sum) + scale(scale) + I(I^2) + `1/0`", frame)
    assert design.columns[1:] == ("C(`1/0`, Sum)[S.x:y]", "scale(scale)", "I(I ^ 2)", "1/0[T.{0}]")


@pytest.mark.parametrize(
    ("right", "error", "message"),
    [
        ("log(x - 2)", DataError, r"log\(x - 2\) is nan in \d+ of 48 rows"),
        ("I(1 / (k - 2))", DataError, "is inf in"),
        ("I(log(x - 2) > 0)", DataError, "nan"),
        ("one", DataError, "only the level 'same'"),
        ("day", DataError, "Convert them to numbers"),
        ("Intercept", FormulaError, "would be called 'Intercept'"),
        ("scale(k * 0)", FormulaError, "constant"),
        ("scale(b)", FormulaError, "'b' is not numeric"),
        ("I(mean(x))", FormulaError, "one value for each row"),
        ("poly(k, 4)", FormulaError, "4 distinct values"),
        ("relevel(b, 'B2')", FormulaError, "Did you mean 'b2'"),
        ("relevel(factor(k), ref=2) + relevel(factor(k), ref=9)", FormulaError, "Quote the level"),
        ("C(b, Treatment('b9'))", FormulaError, "Unknown reference level 'b9'"),
        ("C(b, [[1], [2]])", FormulaError, "row for each"),
        ("factor(b, levels=c('b1', 'b2'))", DataError, "unknown level 'b3'"),
        ("as.numeric(factor(k))", FormulaError, "as.character"),
        ("cut(x, c(1, 2))", DataError, "leave out"),
        ("I(b == c('b1', 'b2'))", FormulaError, "%in%"),
    ],
)
def test_what_cannot_be_built_is_named(right, error, message, data, build):
    with pytest.raises(error, match=message):
        build(right, data.assign(one="same", day=pd.Timestamp(2020, 1, 1), Intercept=data["x"]))


def test_missing_values_cannot_slip_past(data):
    data.loc[3, ["x", "b", "id"]] = None
    for right in ("x", "b", "factor(b)", "I(b == 'b1')", "I(x > 2)", "(1|id)", "relevel(b, 'b2')"):
        with pytest.raises(DataError, match="missing"):
            build_design(parse(f"y ~ {right}"), data)


def test_a_bank_stays_sparse_and_too_many_columns_are_refused(build):
    rows = np.arange(20_000)
    bank = pd.DataFrame({"y": 0, "id": rows // 10, "item": pd.Categorical(rows * 7 % 2000)})
    bank["ses"] = np.sin(bank["id"])
    tracemalloc.start()
    design, _ = build("item * ses + (1|id)", bank)
    with pytest.raises(TooLargeError, match="4,000,000 columns"):
        build("item * factor(id)", bank)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert design.types.matrix.shape == (20_000, 4000)
    assert peak < 20e6


@pytest.mark.parametrize("terms", ["0 + item", "~ 1 + b + scale(z) + offset(x)", "1"])
def test_one_sided_formulas_give_the_same_columns(terms, data, build, expand):
    formula = parse_one_sided(terms)
    rows, _ = complete_rows(formula, data.drop(columns="y"))
    design, expected = build_design(formula, rows)[0], build(terms.lstrip("~"), data)[0]
    assert design.columns == expected.columns
    assert_array_equal(expand(design), expand(expected))


@pytest.mark.parametrize(
    ("kept", "columns"),
    [
        ([], []),
        (["item"], ["item", "g"]),
        (["id"], ["id", "x"]),
        (["id", "item"], ["id", "x", "item", "g"]),
    ],
)
def test_some_groupings_need_only_their_own_columns(kept, columns, data, build, expand):
    full, recipe = build("b + z + (1 + scale(x)|id) + (g|item)", data)
    reduced = recipe.with_groupings(kept)
    needed = data[["b", "z", *columns]]
    for new in (needed, needed.reindex(columns=data.columns)):
        rows, dropped = reduced.complete_rows(new)
        design = reduced.design(rows)
        assert dropped.total == 0
        assert_array_equal(expand(design), expand(full))
        assert [g.name for g in design.groupings] == kept
        for ours, fitted in zip(
            design.groupings, (g for g in full.groupings if g.name in kept), strict=True
        ):
            assert_array_equal(ours.index, fitted.index)
            assert_array_equal(ours.matrix[design.types.index], fitted.matrix[full.types.index])
    with pytest.raises(OptionError, match="Unknown grouping factor 'school'"):
        recipe.with_groupings(["school"])
