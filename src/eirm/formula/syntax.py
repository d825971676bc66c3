"""The right side of a formula as a tree, read by formulaic with R's operators and precedence.

Every import from the inside of formulaic's parser stands in this file.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.algos.tokens_to_ast import tokens_to_ast
from formulaic.parser.types import Operator, OperatorResolver, Token

from eirm.errors import FormulaError

QUOTED = r"""`[^`]*`|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_INFIX = {"|": 1, "||": 1, "+": 2, "-": 2, "*": 3, "/": 3, "%in%": 4, ":": 5, "^": 6, "**": 6}
_OPERATOR = re.compile(r"%[^%]*%|\|\||\*\*|\S")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_DEEPEST = 30


@dataclass(frozen=True)
class Node:
    """An operator with its operands, or a leaf: a name, a number or a call.

    `text` is the operator or the leaf as typed, and `start` its place in the formula.
    """

    text: str
    start: int
    operands: tuple["Node", ...] = ()


def syntax_error(formula: str, start: int, length: int, problem: str) -> FormulaError:
    """An error that shows the formula and underlines the token at fault."""
    line = re.sub(r"\s", " ", formula)
    return FormulaError(f"{problem}\n    {line}\n    {' ' * start}{'^' * max(length, 1)}")


def _letters(found: re.Match[str]) -> str:
    return "q" * len(found[0])


def mask(formula: str) -> str:
    """Overwrite quoted text and R's ``::`` with letters, and check that brackets pair up."""
    masked = re.sub(rf"{QUOTED}|(?<=\w)::(?=\w)", _letters, formula, flags=re.S)
    opened: list[int] = []
    for found in re.finditer(r"""[][(){}`"']""", masked):
        sign, at = found[0], found.start()
        if sign in "`\"'":
            raise syntax_error(formula, at, 1, "This quote is never closed.")
        if sign in _CLOSERS:
            opened.append(at)
            if len(opened) > _DEEPEST:
                raise syntax_error(formula, at, 1, f"Brackets nest more than {_DEEPEST} deep.")
        elif not opened or _CLOSERS[masked[opened.pop()]] != sign:
            raise syntax_error(formula, at, 1, f"This '{sign}' closes nothing.")
    if opened:
        raise syntax_error(formula, opened[-1], 1, "This bracket is never closed.")
    return masked


def read_tree(formula: str, start: int, stop: int) -> Node:
    """Read ``formula[start:stop]``, in which brackets pair up."""
    source = " " * start + mask(formula)[start:stop]
    tokens = list(_checked(formula, _pieces(formula, source), stop))
    return _as_node(tokens_to_ast(tokens, _Resolver()))


def _pieces(formula: str, source: str) -> Iterator[tuple[str, int, str]]:
    """The kind, place and text of each token, with runs of operators such as ``|-`` taken apart."""
    # formulaic takes any % as the start of an operator, so it only sees one plain sign for each.
    plain = re.sub(r"%[^%()\s]*%|[%{}\\]", lambda m: "?" * len(m[0]), source)
    # R allows a space before a call's bracket. Before a random term, it is a forgotten plus.
    plain = re.sub(r"(?<=diag)\s+(?=\()|(?<=\w)\s+(?=\([^|)]*\))", _letters, plain)
    for token in tokenize(plain):
        start, stop = token.source_start, token.source_end + 1
        if token.kind is Token.Kind.OPERATOR:
            for found in _OPERATOR.finditer(source, start, stop):
                yield "operator", found.start(), found[0]
        else:
            kind = "context" if token.kind is Token.Kind.CONTEXT else "name"
            yield kind, start, formula[start:stop]


def _checked(formula: str, pieces: Iterator[tuple[str, int, str]], stop: int) -> Iterator[Token]:
    """Pass on tokens as long as terms and operators alternate."""
    wants_term, depth = True, 0
    for kind, start, text in pieces:
        problem = _problem(kind, text, wants_term, depth)
        if problem:
            raise syntax_error(formula, start, len(text), problem)
        if kind == "operator" and wants_term:
            kind = "sign"
        depth += (text == "(") - (text == ")")
        wants_term = kind != "name" and text != ")"
        if kind == "sign":
            yield Token(f"sign{text}", kind="operator", source_start=start)
        else:
            yield Token(text, kind=kind, source_start=start)
    if wants_term:
        raise syntax_error(formula, stop, 1, "A term is missing here.")


def _problem(kind: str, text: str, wants_term: bool, depth: int) -> str | None:
    if kind != "name" and text not in (*_INFIX, "(", ")"):
        return f"'{text}' has no meaning between terms. Put arithmetic inside I(...)."
    if kind == "name" or text == "(":
        return None if wants_term else "An operator such as '+' is missing before this."
    if wants_term and text not in ("+", "-"):
        return f"A term is missing before '{text}'."
    if text in ("|", "||") and not depth:
        return "A random term needs parentheses around it, as in (1 | id)."
    return None


class _Resolver(OperatorResolver):
    """Makes an operator for each token, so that the tree remembers where it stood."""

    @property
    def operators(self) -> list[Operator]:
        return []

    def resolve(self, token: Token) -> Any:
        symbol = token.token.removeprefix("sign")
        operator: Any
        if symbol == token.token:
            operator = Operator(symbol, arity=2, precedence=_INFIX[symbol], associativity="left")
        else:
            operator = Operator(symbol, arity=1, precedence=7, fixity="prefix")
        operator.start = token.source_start
        yield token, [operator]


def _as_node(tree: Any) -> Node:
    """Convert formulaic's tree. A chain of sums becomes one node, however long it is."""
    if isinstance(tree, Token):
        return Node(tree.token, tree.source_start or 0)
    added, start = [], tree.operator.start
    while _is_sum(tree):
        right = _as_node(tree.args[1])
        minus = tree.operator.symbol == "-"
        added.append(Node("-", tree.operator.start, (right,)) if minus else right)
        tree = tree.args[0]
    if added:
        return Node("+", start, (_as_node(tree), *reversed(added)))
    return Node(tree.operator.symbol, start, tuple(map(_as_node, tree.args)))


def _is_sum(tree: Any) -> bool:
    return not isinstance(tree, Token) and len(tree.args) == 2 and tree.operator.symbol in "+-"
