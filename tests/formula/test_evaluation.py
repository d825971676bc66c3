"""A formula calculates each row from that row and from stored summaries, and does nothing else."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import eirm
from eirm.errors import DataError, FormulaError, TooLargeError
from eirm.formula import build_design, complete_rows, parse, parse_one_sided, read_response

PLACES = [
    "y ~ I({})",
    "I({}) ~ 1",
    "y ~ offset({})",
    "y ~ (1|I({}))",
    "y ~ (0 + I({})|id)",
    "y ~ C(b, {})",
    "y ~ x - I({})",
]


@pytest.mark.parametrize(
    "calculation",
    [
        "x.to_csv('out.csv')",
        "np.save('out', x)",
        "np.lib.npyio.load('in')",
        "np.random.normal(x)",
        "open('out.csv', 'w')",
        "__import__('os')",
        "(x).__class__",
        "x.__len__()",
        "`x`.pipe(log)",
        "`log`(x)",
        "(log)(x)",
        "log(x)(x)",
        "x.apply('cumsum')",
        "b.str.repeat(9)",
        "x[0]",
        "x[::-1]",
        "lambda v: v",
        "[v for v in x]",
        "x if flag else z",
        "(v := x)",
        "f'{x}'",
        "log(*x)",
        "np.add(x, 1, out=z)",
        "np.add(x, 1, z)",
        "np.exp(x, where=flag)",
        "np.clip(x, 0, 1, z)",
        "np.add.accumulate(x)",
        "np.matmul(x, x)",
        "x.clip(0, 1, inplace=True)",
        "scale(x, state={})",
        "np.mean(x, axis=0)",
        "x.rank()",
        "x.shift(1)",
        "x.groupby(g).transform('mean')",
        "np.cumsum(x)",
        "np.sort(x)",
        "0 < x < 1",
    ],
)
def test_what_is_not_listed_is_refused_before_any_data_are_seen(calculation):
    for place in PLACES:
        with pytest.raises(FormulaError):
            parse(place.format(calculation))
    with pytest.raises(FormulaError):
        parse_one_sided(f"I({calculation})")


@pytest.mark.parametrize(
    "right",
    [
        "I(x %in% z)",
        "x.isin(z)",
        "factor(b, levels=b)",
        "factor(b, labels=b)",
        "cut(x, z)",
        "scale(x, center=z)",
        "bs(x, knots=z)",
        "C(item, cbind(x, z))",
        "I(x > quantile(x, z))",
        "b.map({'b1': x})",
        "np.digitize(x, z)",
        "I(x + [z])",
    ],
)
def test_a_column_cannot_stand_for_a_constant(right, table):
    with pytest.raises(FormulaError, match="takes a constant"):
        complete_rows(parse(f"y ~ {right}"), table)


@pytest.mark.parametrize(
    "right", ["I(x + 1:48)", "ifelse(flag, 1:48, 0)", "cbind(x, 1:48)", "pmin(x, np.arange(48))"]
)
def test_a_list_is_never_matched_to_the_rows_by_position(right, table, build):
    assert len(table) == 48
    with pytest.raises(FormulaError, match="with one value"):
        build(right, table)


@pytest.mark.parametrize(
    ("right", "error", "message"),
    [
        ("I(x + 9^9^9^9)", DataError, "is inf"),
        (f"I(x + {'9' * 5000})", DataError, "is inf"),
        ("I(x + 'a' * 1e12)", FormulaError, "Only numbers"),
        ("I(b * 1e12)", FormulaError, "not numeric"),
        ("np.multiply(b, 1e12)", FormulaError, "not numeric"),
        ("cut(x, 1:1e12)", FormulaError, "The length"),
        ("cut(x, np.arange(1e12))", FormulaError, "The length"),
        ("cut(x, np.linspace(0, 1, 1e12))", FormulaError, "num must be"),
        ("cut(x, cbind(1:1e5) + 1:1e5)", FormulaError, "different shapes"),
        (f"cut(x, c({'1:1e5, ' * 99}))", TooLargeError, "constants"),
        (f"cbind({'poly(x, 100, raw=T), ' * 99})", TooLargeError, "columns of bases"),
        ("x.astype('U999999999')", FormulaError, "astype takes"),
        ("b.map('upper')", FormulaError, "dictionary"),
        ("b.map({'b1': 1})", DataError, "leaves out 'b2', 'b3'"),
        ("I(x.values)", FormulaError, "Unknown column 'x.values'"),
        (f"I({'x + ' * 999}x)", FormulaError, "too many"),
        (f"I({'-' * 9999}x)", FormulaError, "too many"),
        ("x + " * 99_999 + "x", TooLargeError, "characters"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_short_text_cannot_fill_the_memory(right, error, message, table, build):
    with pytest.raises(error, match=message):
        build(right, table)


CALCULATIONS = {
    "np.hypot(x, z)": lambda d: np.hypot(d.x, d.z),
    "numpy.log(x) * np.pi": lambda d: np.log(d.x) * np.pi,
    "np.gcd(k, 10)": lambda d: np.gcd(d.k, 10),
    "np.invert(flag)": lambda d: ~d.flag,
    "np.clip(x, 1, 2) + x.clip(upper=3)": lambda d: d.x.clip(1, 2) + d.x.clip(upper=3),
    "np.round(x, decimals=1) + x.round(2)": lambda d: d.x.round(1) + d.x.round(2),
    "(x - x.mean()) / x.std()": lambda d: (d.x - d.x.mean()) / d.x.std(),
    "x / np.std(x) / x.std(ddof=0)": lambda d: d.x / d.x.var(ddof=0),
    "x > np.percentile(x, 30)": lambda d: d.x > d.x.quantile(0.3),
    "x > x.quantile()": lambda d: d.x > d.x.median(),
    "k / k.count() + b.nunique()": lambda d: d.k / len(d) + 3,
    "(x - mean(x)).abs() / mean(abs(scale(x)))": lambda d: (
        (d.x - d.x.mean()).abs() / ((d.x - d.x.mean()) / d.x.std()).abs().mean()
    ),
    "np.digitize(x, quantile(x))": lambda d: np.digitize(
        d.x, d.x.quantile([0, 0.25, 0.5, 0.75, 1])
    ),
    "x.between(1, 2) or b.isin(['b1'])": lambda d: d.x.between(1, 2) | (d.b == "b1"),
    "b in ('b1', 'b3') and not flag": lambda d: (d.b != "b2") & ~d.flag,
    "x.where(flag, 0) + z.mask(flag, 1)": lambda d: d.x.where(d.flag, 0) + d.z.mask(d.flag, 1),
    "b.map({'b1': 2, 'b2': 3, 'b3': -7})": lambda d: d.b.map({"b1": 2, "b2": 3, "b3": -7}),
    "k.replace(100, 9)": lambda d: d.k.replace(100, 9),
    "flag.astype(int) + x.astype('int')": lambda d: d.flag.astype(int) + d.x.astype(int),
    "b.str.upper() == 'B\\x32'": lambda d: d.b == "b2",
    "day.dt.month": lambda d: d.day.dt.month,
    "day > '2020-03-01'": lambda d: d.day > "2020-03-01",
    "k %in% -1:2": lambda d: d.k == 2,
    "2^x^2 + -x^2 + x % 2 + z // 7": lambda d: 2 ** (d.x**2) - d.x**2 + d.x % 2 + d.z // 7,
}


@pytest.mark.parametrize("calculation", CALCULATIONS)
def test_values_are_those_of_pandas_also_on_one_row_alone(calculation, data, build, expand):
    data["day"] = pd.date_range("2020-01-01", periods=len(data), freq="5D")
    before, expected = data.copy(), np.asarray(CALCULATIONS[calculation](data), float)
    design, recipe = build(f"I({calculation})", data)
    assert_allclose(expand(design)[:, 1], expected)
    for row in (0, 29):
        alone = recipe.design(recipe.complete_rows(data.iloc[[row]])[0])
        assert_allclose(expand(alone)[0, 1], expected[row])
    pd.testing.assert_frame_equal(data, before)


def test_a_grouping_keeps_its_fitted_breaks(table, build):
    design, recipe = build("(1|cut(x, 3)) + (1|I(z > median(z)))", table)
    for fitted in design.groupings:
        for row in range(5):
            new = recipe.with_groupings([fitted.name]).design(table.iloc[[row]])
            assert new.groupings[0].levels.tolist() == [fitted.levels[fitted.index[row]]]


def test_a_response_keeps_its_fitted_summary(table):
    formula = parse("I(x > median(x)) ~ 1")
    high = table[table["x"] > table["x"].median()]
    _, recipe = build_design(formula, table)
    assert_array_equal(read_response(recipe.formula, high, "binary").values, 1)
    # The parsed formula is cached and shared, so the next fit must find it unfitted.
    assert read_response(formula, high, "binary").values.mean() == 0.5


def test_a_person_scored_alone_is_cut_at_the_fitted_median():
    long = eirm.simulate(80, 6, seed=2).to_long()
    long["time"] = long["ability"] + np.random.default_rng(2).normal(size=len(long))
    model = eirm.fit("I(time > median(time)) ~ 1 + (1|person)", long)
    fitted = model.abilities()["ability"]
    alone = model.abilities(data=long[long["person"] == fitted.idxmin()])
    assert alone["ability"].iloc[0] == pytest.approx(fitted.min())
