"""The right side of a formula as a tree, with the precedence that R gives its operators."""

from collections.abc import Sequence
from dataclasses import dataclass

from eirm.errors import FormulaError
from eirm.formula.grammar.tokens import Token, after_brackets, token_error

_PRECEDENCE = {"|": 1, "||": 1, "+": 2, "-": 2, "*": 3, "/": 3, "%in%": 4, ":": 5, "^": 6, "**": 6}


@dataclass(frozen=True)
class TermNode:
    """An operator with its operands, or a leaf: a name, a number or a call.

    `text` is the operator or the leaf as typed, and `start` its place in the formula. A chain of
    sums is one ``+`` node, in which each subtracted term stands under a ``-`` node. A leaf keeps
    its `tokens`.
    """

    text: str
    start: int
    operands: tuple["TermNode", ...] = ()
    tokens: tuple[Token, ...] = ()


def read_tree(formula: str, tokens: Sequence[Token]) -> TermNode:
    """Read some tokens of `formula`, in which brackets pair up."""
    return _TermReader(formula, tokens).read(inside_brackets=False)


class _TermReader:
    """A recursive descent parser, by operator precedence."""

    def __init__(self, formula: str, tokens: Sequence[Token]) -> None:
        self.formula = formula
        self.tokens = [*tokens, Token("end", "", len(formula))]
        self.at = 0

    @property
    def current(self) -> Token:
        return self.tokens[self.at]

    def read(self, inside_brackets: bool) -> TermNode:
        """Read up to the closing bracket, or the end, and step past it."""
        tree = self._operation(_PRECEDENCE["|" if inside_brackets else "+"])
        if self.current.text in ("|", "||"):
            raise self._error("A random term needs parentheses around it, as in (1 | id).")
        if self.current.text not in (")", ""):
            raise self._error("An operator such as '+' is missing before this.")
        self.at += 1
        return tree

    def _error(self, problem: str) -> FormulaError:
        token = self.current
        if token.kind == "sign" and token.text not in (*_PRECEDENCE, "(", ")"):
            problem = f"'{token.text}' has no meaning between terms. Put arithmetic inside I(...)."
        return token_error(self.formula, token, problem)

    def _operation(self, lowest: int) -> TermNode:
        """Read operands joined by operators whose precedence is at least `lowest`."""
        tree = self._operand()
        while _PRECEDENCE.get(self.current.text, 0) >= lowest:
            operator = self.current
            if operator.text in ("+", "-"):
                tree = self._sum(tree)
            else:
                self.at += 1
                right = self._operation(_PRECEDENCE[operator.text] + 1)
                tree = TermNode(operator.text, operator.start, (tree, right))
        return tree

    def _sum(self, first: TermNode) -> TermNode:
        operands, start = [first], self.current.start
        while self.current.text in ("+", "-"):
            sign = self.current
            self.at += 1
            operand = self._operation(_PRECEDENCE["+"] + 1)
            operands.append(TermNode("-", sign.start, (operand,)) if sign.text == "-" else operand)
        return TermNode("+", start, tuple(operands))

    def _operand(self) -> TermNode:
        token = self.current
        if token.kind == "end":
            raise self._error("A term is missing here.")
        if token.kind != "sign":
            return self._leaf()
        if token.text not in ("+", "-", "("):
            raise self._error(f"A term is missing before '{token.text}'.")
        self.at += 1
        if token.text == "(":
            return self.read(inside_brackets=True)
        return TermNode(token.text, token.start, (self._operand(),))

    def _leaf(self) -> TermNode:
        first = self.at
        self.at += 1
        while self._leaf_continues():
            if self.current.kind == "name":
                self.at += 1
            else:
                self.at = after_brackets(self.tokens, self.at)
        tokens = tuple(self.tokens[first : self.at])
        start = tokens[0].start
        return TermNode(self.formula[start : tokens[-1].stop], start, tokens=tokens)

    def _leaf_continues(self) -> bool:
        """Whether the current token starts a call's arguments, a subscript or a method."""
        previous, token = self.tokens[self.at - 1], self.current
        if previous.stop == token.start:
            return token.text in ("(", "[") or (token.kind == "name" and token.text[0] == ".")
        if token.text != "(" or previous.kind != "name":
            return False
        # R allows a space before a call's bracket. Before a random term, it is a forgotten plus.
        inside = self.tokens[self.at : after_brackets(self.tokens, self.at)]
        return previous.text == "diag" or not any(t.text in ("|", "||") for t in inside)
