import pytest

from eirm import FormulaError
from eirm.formula.updating import updated

OLD = "y ~ 0 + item * `my group` + offset(log(t)) + (1 + x | id)"
FIXED, OTHERS = "0 + item + `my group`", "offset(log(t)) + (1 + x | id)"


@pytest.mark.parametrize(
    ("old", "change", "expected"),
    [
        (OLD, ". ~ . - `my group`:item", f"y ~ {FIXED} + {OTHERS}"),
        (OLD, "I(1 - .) ~ a.b + (1|id)", "I(1 - y) ~ a.b + (1|id)"),
        ("y ~ a + (1|id)", "~ . + I(x - .5)", "y ~ a + I(x - .5) + (1|id)"),
        ("y ~ a + b + (1|id)", ". ~ . * g", "y ~ a + b + g + a:g + b:g + (1|id)"),
        ("y ~ a + (1|id)", ". ~ . - (1 | id) + (a|id)", "y ~ a + (a|id)"),
        ("y ~ a + (1|id)", ". ~ . - a + (1|id)", "y ~ 1 + (1|id)"),
        ("y ~ a + (1|id)", ". ~ . - 1", "y ~ 0 + a + (1|id)"),
        ("y ~ a - 1", ". ~ . + 1", "y ~ a"),
        ("y ~ a + offset(t)", ". ~ . - offset(t)", "y ~ a"),
        ("y ~ a + (1|id) + step", ". ~ . - step", "y ~ a - step + (1|id)"),
    ],
)
def test_updates(old, change, expected):
    assert updated(old, change) == expected


@pytest.mark.parametrize("change", [". ~ . - (1|school)", ". ~ . + (", 3, ". ~ . +"])
def test_bad_changes(change):
    with pytest.raises(FormulaError):
        updated("y ~ a + (1|id)", change)
