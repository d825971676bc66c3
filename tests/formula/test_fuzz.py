"""Whatever the text, only an EirmError may come out."""

import random

import numpy as np

from eirm.errors import EirmError
from eirm.formula import build_design, complete_rows, parse, read_response
from eirm.formula.calculations.functions import CONSTANTS, FUNCTIONS

NAMES = ["item", "g", "b", "id", "x", "k", "flag", "x.1", "`a b`", "step", "y"]
VALUES = ["0", "1", "2", "3", "-1", "0.5", "1e308", "1:3", "'b2'", "''", "c(1, 2)", "[]", "x.max()"]
OPTIONS = ["", "", "", "", "levels=", "labels=", "ref=", "df=", "knots=", "base=", "degree="]
ARITHMETIC = ["+", "-", "*", "/", "^", ">", "==", "&", "|", "%in%", "%%"]
NOISE = [
    *"~|()[]{}`'\"%\\.,:^*-+=!#$@ \n\0é²٣_0",
    "||",
    "::",
    "%in%",
    "diag(",
    "offset(",
    "in",
    "_0",
]


def expression(rng, depth):
    roll = rng.random()
    if not depth or roll < 0.3:
        return rng.choice(NAMES)
    if roll < 0.45:
        return f"I({expression(rng, depth - 1)} {rng.choice(ARITHMETIC)} {argument(rng, depth)})"
    others = [
        rng.choice(OPTIONS) + argument(rng, depth) for _ in range(rng.choice([0, 0, 1, 1, 2]))
    ]
    function = rng.choice([*FUNCTIONS, *["C", "factor", "offset"] * 4])
    return f"{function}({', '.join([expression(rng, depth - 1), *others])})"


def argument(rng, depth):
    return rng.choice([rng.choice(VALUES), rng.choice(list(CONSTANTS)), expression(rng, depth - 1)])


def terms(rng, depth):
    if not depth or rng.random() < 0.3:
        return expression(rng, rng.choice([0, 0, 1, 2]))
    return rng.choice(
        ["{} + {}", "({})*{}", "{}:{}", "{} / {}", "0 + {} - {}", "({} + {})^2"]
    ).format(terms(rng, depth - 1), terms(rng, depth - 1))


def formula_text(rng):
    bar = rng.choice(["", " + (1|id)", " + ({}|{})", " + ({}||id/{})", " + diag({}|g:{})"])
    left = expression(rng, 1) if rng.random() < 0.1 else "y"
    text = f"{left} ~ {terms(rng, 2)}" + bar.format(terms(rng, 1), expression(rng, 1))
    for _ in range(rng.choice([0, 0, 0, 1, 3])):
        at = rng.randrange(len(text))
        text = text[:at] + rng.choice(NOISE) + text[at + rng.choice([0, 1]) :]
    return text


def attempt(text, table, ordinal):
    """Whether the formula can be built."""
    try:
        formula = parse(text)
        rows, _ = complete_rows(formula, table)
        read_response(formula, rows, "ordinal" if ordinal else "binary")
        design, recipe = build_design(formula, rows, steps=[1, 2] if ordinal else None)
        new = recipe.design(table.head(2))
    except EirmError:
        return False
    assert new.columns == design.columns
    assert np.isfinite(design.types.matrix.data).all()
    return True


def test_only_our_errors_come_out(table):
    rng = random.Random(0)
    built = [attempt(formula_text(rng), table, ordinal=k % 2) for k in range(800)]
    assert 50 < sum(built) < 750
