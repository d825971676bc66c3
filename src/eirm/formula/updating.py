"""Change a formula as R's ``update`` does, with a dot for what it was."""

from collections.abc import Iterator

from eirm.errors import FormulaError
from eirm.formula.grammar.expression import read_expression
from eirm.formula.grammar.syntax import TermNode, read_tree
from eirm.formula.grammar.tokens import OPENING, after_brackets, tokenize
from eirm.formula.parser import parse
from eirm.formula.rows import STEP


def updated(old: str, change: str) -> str:
    """Return the text of the formula `old` after `change`.

    >>> updated("y ~ a * b + (1|id) + (1|item)", ". ~ . - a:b + x - (1 | item)")
    'y ~ a + b + x + (1|id)'
    """
    if not isinstance(change, str):
        raise FormulaError(
            f"A change is text such as '. ~ . + age', not a {type(change).__name__}."
        )
    left, right = _sides(change)
    old_left, old_right = _sides(old)
    response = _substituted(left or ".", old_left)
    old_fixed, old_others = _separated(old_right)
    fixed, others = _separated(right)
    kept = [text for _, text in old_others] if _dots(fixed) else []
    for sign, text in others:
        same = [other for other in kept if _meaning(other) == _meaning(text)]
        if sign == "-" and not same:
            raise FormulaError(f"{text} is not in {old}, so it cannot be taken out.")
        if sign == "-":
            kept.remove(same[0])
        elif not same:
            kept.append(text)
    terms = _expanded(_substituted(fixed, f"({old_fixed})"))
    return f"{response} ~ {' + '.join([terms, *kept])}"


def _outside_brackets(text: str, signs: tuple[str, ...]) -> list[int]:
    """Return the places of some operators."""
    tokens, at, places = tokenize(text), 0, []
    while at < len(tokens):
        if tokens[at].text in signs:
            places.append(tokens[at].start)
        at = after_brackets(tokens, at) if tokens[at].text in OPENING else at + 1
    return places


def _sides(formula: str) -> tuple[str, str]:
    tilde = next(iter(_outside_brackets(formula, ("~",))), -1)
    return formula[: max(tilde, 0)].strip(), formula[tilde + 1 :].strip()


def _dots(text: str) -> list[int]:
    return [token.start for token in tokenize(text) if token.text == "."]


def _substituted(text: str, meaning: str) -> str:
    for dot in reversed(_dots(text)):
        text = text[:dot] + meaning + text[dot + 1 :]
    return text


def _separated(side: str) -> tuple[str, list[tuple[str, str]]]:
    """Return the fixed terms as one text, and each random term and offset with its sign."""
    starts = sorted({0, *_outside_brackets(side, ("+", "-"))})
    fixed, others = [], []
    for start, stop in zip(starts, [*starts[1:], len(side)], strict=True):
        piece = side[start:stop].strip()
        sign, text = "-" if piece.startswith("-") else "+", piece.lstrip("+- ")
        if not _dots(text) and any(_meaning(text)):
            others.append((sign, text))
        else:
            fixed.append(f"{sign} {text}")
    return " ".join(fixed).removeprefix("+ ") or "1", others


def _meaning(summand: str) -> tuple[frozenset[object], tuple[str, ...]]:
    formula = parse(f"y ~ {summand}")
    return frozenset(formula.random), formula.offsets


def _expanded(fixed: str) -> str:
    """Write the terms out one by one, so that none that was taken out is still mentioned."""
    formula = parse(f"y ~ {fixed}")
    spelling = {
        read_expression(fixed, leaf.tokens).label: leaf.text
        for leaf in _leaves(read_tree(fixed, tokenize(fixed)))
    }
    terms = [":".join(spelling[label] for label in term) for term in formula.terms if term]
    if () not in formula.terms:
        terms.insert(0, "0")
    # An ordered family would put `step` back into a formula that does not mention it.
    without_step = STEP in formula.expressions and STEP not in formula.predictors
    return (" + ".join(terms) or "1") + (f" - {STEP}" if without_step else "")


def _leaves(node: TermNode) -> Iterator[TermNode]:
    if not node.operands:
        yield node
    for operand in node.operands:
        yield from _leaves(operand)
