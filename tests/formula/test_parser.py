import pickle

import pytest

from eirm.errors import FormulaError, TooLargeError
from eirm.formula import parse, parse_one_sided


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("y ~ x + 1⟨|⟩id", "parentheses"),
        ("y ~ x + ⟨(⟩1|id", "never closed"),
        ("y ~ x + (1|id)⟨)⟩", "closes nothing"),
        ("y ~ ⟨`⟩a b", "quote"),
        ("y ~ x ⟨z⟩", "operator"),
        ("y ~ x + ⟨*⟩ z", "term is missing"),
        ("y ~ x +⟨⟩", "term is missing"),
        ("y ~ (1|⟨)⟩", "term is missing"),
        ("y ~ x ⟨~⟩ z", "no meaning"),
        ("y ~ x ⟨>⟩ 2", "inside I"),
        ("y ~ x ⟨%%⟩ 2", "inside I"),
        ("y ~ ⟨2⟩ * x", "made of columns"),
        ("y ~ ⟨1⟩:x", "Only variables"),
        ("y ~ (a + b)^⟨z⟩", "power"),
        ("y ~ ⟨.⟩ + (1|id)", "Name the terms"),
        ("y ~ ⟨log(x +)⟩", "cannot be read"),
        ("y ~ x:(1⟨|⟩id)", "only be added"),
        ("y ~ x - (1⟨|⟩id)", "only be added"),
        ("y ~ x:⟨offset(z)⟩", "only be added"),
        ("y ~ (1 + (1⟨|⟩a)|b)", "inside a random term"),
        ("y ~ (0⟨|⟩id)", "no effects"),
        ("y ~ (1|a ⟨+⟩ b)", "term of their own"),
        ("y ~ ⟨diag(x)⟩", "one random term"),
        ("⟨~⟩ x", "starts with the response"),
    ],
)
def test_syntax_errors_underline_the_token(text, problem):
    start, stop = text.index("⟨"), text.index("⟩") - 1
    formula = text.replace("⟨", "").replace("⟩", "")
    with pytest.raises(FormulaError, match=problem) as caught:
        parse(formula)
    underline = " " * start + "^" * max(stop - start, 1)
    assert str(caught.value).splitlines()[1:] == [f"    {formula}", f"    {underline}"]


def test_spacing_and_line_breaks_do_not_matter():
    tight = parse("y~-1+a*log(x)+diag(0+a|id)")
    loose = parse(" y ~ - 1 +\n a * log (x) +\tdiag ( 0 + a | id ) ")
    assert (loose.response, loose.terms, loose.random) == ("y", tight.terms, tight.random)


def test_signs_in_quotes_are_text():
    formula = parse("`y~` ~ relevel(a, 'x) | 5%') + `b|(c`")
    assert formula.variables(["y~", "a", "b|(c"]) == (("y~",), ("a", "b|(c"), ())


def test_variables_are_found_inside_calls_and_split_by_role():
    formula = parse("cbind(s, n - s) ~ I(x.1 - x.mean()) + offset(log(t)) + C(g) + (z|a/factor(b))")
    columns = ["s", "n", "x", "x.1", "t", "g", "z", "a", "b", "C", "log", "other"]
    assert formula.variables(columns) == (("s", "n"), ("x.1", "x", "g", "t", "z"), ("b", "a"))
    assert formula.response == "cbind(s, n - s)"


def test_one_factor_spelled_in_two_orders_is_one_grouping():
    assert parse("y ~ (1|a:b) + (0 + x|b:a) + (1|a:b)").grouping_names == ("a:b",)
    assert len(parse("y ~ (1|a:b) + (0 + x|b:a) + (1|a:b)").random) == 2


def test_formulas_are_cached_and_picklable():
    formula = parse("y ~ scale(x) + (1|id)")
    assert parse("y ~ scale(x) + (1|id)") is formula
    assert pickle.loads(pickle.dumps(formula)).terms == ((), ("scale(x)",))


def test_a_long_sum_is_read_and_an_exploding_product_is_refused():
    names = [f"x{k}" for k in range(1500)]
    assert len(parse("y ~ " + " + ".join(names)).terms) == 1501
    with pytest.raises(TooLargeError, match="5,000 terms"):
        parse("y ~ " + " * ".join(names[:40]))


def test_a_formula_is_text():
    with pytest.raises(FormulaError, match="not a list"):
        parse(["y ~ x"])


@pytest.mark.parametrize(
    ("text", "problem"),
    [("y ~ item", "no response"), ("1 + (1|item)", "all fixed"), ("", "term is missing")],
)
def test_one_sided_formulas_hold_fixed_terms_alone(text, problem):
    with pytest.raises(FormulaError, match=problem):
        parse_one_sided(text)
