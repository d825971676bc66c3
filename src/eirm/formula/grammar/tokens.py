"""The words and signs of a formula, with their places in its text."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from eirm.errors import FormulaError

OPENING = {"(": ")", "[": "]", "{": "}"}
_MOST_NESTING = 30
_TOKEN = re.compile(
    r"""
      (?P<backticks> `[^`]*` )
    | (?P<text> "(?:[^"\\]|\\.)*" | '(?:[^'\\]|\\.)*' )
    | (?P<number> (?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+) (?:[eE][-+]?[0-9]+)? L? (?![\w.]) )
    | (?P<name> (?:\w+::(?=\w))? [\w.]+ )
    | (?P<sign> %in% | %/% | %% | \*\* | // | && | \|\| | [<>=!]= | \S )
    """,
    re.VERBOSE | re.DOTALL,
)


class Token(NamedTuple):
    """A piece of a formula as typed. `kind` is name, backticks, text, number or sign."""

    kind: str
    text: str
    start: int

    @property
    def stop(self) -> int:
        """The place after its last character."""
        return self.start + len(self.text)


def syntax_error(formula: str, start: int, length: int, problem: str) -> FormulaError:
    """An error that shows the formula and underlines the token at fault."""
    line = re.sub(r"\s", " ", formula)
    return FormulaError(f"{problem}\n    {line}\n    {' ' * start}{'^' * max(length, 1)}")


def token_error(formula: str, token: Token, problem: str) -> FormulaError:
    """As `syntax_error`, for one token."""
    return syntax_error(formula, token.start, len(token.text), problem)


def tokenize(formula: str) -> list[Token]:
    """Split a formula into tokens, and check that its quotes and brackets pair up."""
    tokens: list[Token] = []
    opened: list[Token] = []
    for match in _TOKEN.finditer(formula):
        token = Token(str(match.lastgroup), match[0], match.start())
        tokens.append(token)
        if token.text in ("`", '"', "'"):
            raise token_error(formula, token, "This quote is never closed.")
        if token.text in OPENING:
            opened.append(token)
            if len(opened) > _MOST_NESTING:
                raise token_error(formula, token, f"Brackets nest more than {_MOST_NESTING} deep.")
        elif token.text in (")", "]", "}"):
            if not opened or OPENING[opened[-1].text] != token.text:
                raise token_error(formula, token, f"This '{token.text}' closes nothing.")
            opened.pop()
    if opened:
        raise token_error(formula, opened[-1], "This bracket is never closed.")
    return tokens


def after_brackets(tokens: Sequence[Token], opening: int) -> int:
    """The position after the bracket that closes the one at `opening`."""
    depth, at = 1, opening + 1
    while depth:
        if tokens[at].text in OPENING:
            depth += 1
        elif tokens[at].text in (")", "]", "}"):
            depth -= 1
        at += 1
    return at
