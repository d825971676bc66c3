"""From the text of a formula to its response, fixed terms, offsets and random terms."""

import re
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from eirm.errors import FormulaError, TooLargeError
from eirm.formula.expression import Expression, read_expression
from eirm.formula.syntax import Node, mask, read_tree, syntax_error

MOST_COLUMNS = 5_000

Term: TypeAlias = tuple[str, ...]
"""The labels of the variables that a term multiplies. The intercept has none."""

_Sets: TypeAlias = list[frozenset[str]]


@dataclass(frozen=True)
class RandomTerm:
    """Effects that vary over the crossing of the variables in `grouping`.

    They are correlated with each other unless `diagonal`.
    """

    terms: tuple[Term, ...]
    grouping: Term
    diagonal: bool = False


class Variables(NamedTuple):
    """The data columns that a formula uses, by role. A column can have several roles."""

    response: tuple[str, ...]
    predictors: tuple[str, ...]
    groupings: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Formula:
    """A model formula, read but not yet applied to data.

    Attributes
    ----------
    text, response
        The whole formula and its left side, as typed.
    terms
        The fixed terms in R's order, the intercept first.
    offsets
        The label of each offset.
    random
        The random terms, with ``||`` and ``/`` expanded.
    expressions
        What each label stands for.
    """

    text: str
    response: str
    left: Expression
    terms: tuple[Term, ...]
    offsets: tuple[str, ...]
    random: tuple[RandomTerm, ...]
    expressions: dict[str, Expression]

    @property
    def groupings(self) -> dict[str, Term]:
        """The variables that each grouping factor crosses, by its name."""
        return {":".join(term.grouping): term.grouping for term in self.random}

    @property
    def grouping_names(self) -> tuple[str, ...]:
        """The grouping factors, named as in lme4."""
        return tuple(self.groupings)

    @property
    def covariates(self) -> tuple[str, ...]:
        """The labels of the variables to the left of the bars."""
        return _once(label for bar in self.random for term in bar.terms for label in term)

    @property
    def predictors(self) -> tuple[str, ...]:
        """The labels of the variables in fixed terms, in offsets and to the left of the bars."""
        fixed = (label for term in self.terms for label in term)
        return _once([*fixed, *self.offsets, *self.covariates])

    def variables(self, columns: Iterable[Hashable]) -> Variables:
        """Which of `columns` the formula uses. Names that are not among them are left out.

        >>> parse("y ~ scale(x) + (1 + z | id)").variables(["id", "x", "y", "z", "other"])
        Variables(response=('y',), predictors=('x', 'z'), groupings=('id',))
        """
        known = set(columns)
        grouping = _once(label for term in self.random for label in term.grouping)
        # As in R, a variable that is only subtracted still decides which rows are complete.
        others = (label for label in self.expressions if label not in grouping)
        return Variables(
            self.left.columns(known),
            self._columns([*self.predictors, *others], known),
            self._columns(grouping, known),
        )

    def _columns(self, labels: Iterable[str], known: Collection[Hashable]) -> tuple[str, ...]:
        return _once(name for label in labels for name in self.expressions[label].columns(known))


def parse(text: str) -> Formula:
    """Read a formula in the notation of lme4.

    >>> formula = parse("correct ~ 0 + item * group + (1 | school/id)")
    >>> formula.terms
    (('item',), ('group',), ('item', 'group'))
    >>> formula.grouping_names
    ('id:school', 'school')
    """
    if not isinstance(text, str):
        raise FormulaError(
            f"A formula is text such as 'y ~ item + (1|id)', not a {type(text).__name__}."
        )
    try:
        return _parse(text)
    except RecursionError:
        raise FormulaError("The formula chains too many operators to be read.") from None


@lru_cache(maxsize=256)
def _parse(text: str) -> Formula:
    tilde = mask(text).find("~")
    response = text[: max(tilde, 0)].strip()
    if not response:
        problem = "A formula starts with the response and '~', as in y ~ item + (1|id)."
        raise syntax_error(text, max(tilde, 0), 1, problem)
    mask(text[:tilde])
    left = read_expression(text, Node(response, text.index(response)))
    side = _Side(text, {}, fixed=True)
    terms = side.read(read_tree(text, tilde + 1, len(text)))
    return Formula(
        text, response, left, terms, _once(side.offsets), _merged(side.random), side.expressions
    )


def _once(labels: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(labels))


def _merged(random: list[RandomTerm]) -> tuple[RandomTerm, ...]:
    """Spell ``a:b`` and ``b:a`` alike, and keep a repeated term once."""
    spelling: dict[frozenset[str], Term] = {}
    renamed = (
        RandomTerm(r.terms, spelling.setdefault(frozenset(r.grouping), r.grouping), r.diagonal)
        for r in random
    )
    return tuple(dict.fromkeys(renamed))


class _Side:
    """R's term algebra for the fixed part, or for what stands to the left of one bar."""

    def __init__(self, text: str, expressions: dict[str, Expression], fixed: bool) -> None:
        self.text, self.expressions, self.fixed = text, expressions, fixed
        self.intercept = True
        self.order: dict[str, int] = {}
        self.offsets: list[str] = []
        self.random: list[RandomTerm] = []

    def read(self, tree: Node) -> tuple[Term, ...]:
        """Terms by degree, and a term's variables by their first mention."""
        found = sorted(self._terms(tree, adding=True, alone=True), key=len)
        terms = tuple(tuple(sorted(term, key=self.order.__getitem__)) for term in found)
        return ((), *terms) if self.intercept else terms

    def _error(self, node: Node, problem: str) -> FormulaError:
        return syntax_error(self.text, node.start, len(node.text), problem)

    def _terms(self, node: Node, adding: bool, alone: bool) -> _Sets:
        """`adding` is false after a minus sign, and `alone` is false inside a product."""
        if node.text in ("|", "||") or re.match(r"(diag|us)\s*\(", node.text):
            self._check_added(node, adding and alone, "A random term")
            self._random_term(node)
            return []
        if not node.operands:
            return self._leaf(node, adding, alone)
        if node.text == "+":
            return self._sum(node.operands, adding, alone)
        if node.text == "-":
            return self._sum((node,), adding, alone)
        left = self._operand(node.operands[0], adding)
        if node.text in ("^", "**"):
            return self._power(left, node.operands[1])
        return _product(node.text, left, self._operand(node.operands[1], adding))

    def _operand(self, node: Node, adding: bool) -> _Sets:
        terms = self._terms(node, adding, alone=False)
        if not terms:
            raise self._error(node, "Only variables can be crossed. Put arithmetic inside I(...).")
        return terms

    def _sum(self, nodes: Iterable[Node], adding: bool, alone: bool) -> _Sets:
        terms: dict[frozenset[str], None] = {}
        for node in nodes:
            if node.text == "-":
                for term in self._terms(node.operands[0], not adding, alone):
                    terms.pop(term, None)
            else:
                terms.update(dict.fromkeys(self._terms(node, adding, alone)))
        return list(terms)

    def _power(self, base: _Sets, exponent: Node) -> _Sets:
        if not re.fullmatch(r"[1-9][0-9]{0,3}", exponent.text):
            raise self._error(exponent, "The power of a set of terms is a whole number from 1.")
        terms = base
        for _ in range(min(int(exponent.text), len(base)) - 1):
            terms = _product(":", base, terms)
        return terms

    def _leaf(self, node: Node, adding: bool, alone: bool) -> _Sets:
        if node.text in ("0", "1"):
            self.intercept = (node.text == "1") == adding
            return []
        label = self._variable(node)
        if re.match(r"offset\s*\(", node.text):
            self._check_added(node, adding and alone, "An offset")
            self.offsets.append(label)
            return []
        self.order.setdefault(label, len(self.order))
        return [frozenset([label])]

    def _variable(self, node: Node) -> str:
        if node.text == ".":
            raise self._error(node, "'.' for all other columns is not offered. Name the terms.")
        expression = read_expression(self.text, node)
        if not expression.names:
            problem = "A term is 0, 1 or made of columns. Put `backticks` around an unusual name."
            raise self._error(node, problem)
        if self.expressions.setdefault(expression.label, expression).names != expression.names:
            raise self._error(node, "This is both the name of a column and a call. Rename it.")
        return expression.label

    def _check_added(self, node: Node, added: bool, what: str) -> None:
        if not self.fixed:
            raise self._error(node, f"{what} cannot stand inside a random term.")
        if not added:
            raise self._error(node, f"{what} can only be added to the formula, with '+'.")

    def _random_term(self, node: Node) -> None:
        bar = node
        if not node.operands:
            start = node.start + node.text.index("(")
            bar = read_tree(self.text, start, node.start + len(node.text))
            if bar.text not in ("|", "||"):
                raise self._error(node, "This takes one random term, as in diag(1 + x | id).")
        terms = _Side(self.text, self.expressions, fixed=False).read(bar.operands[0])
        if not terms:
            raise self._error(bar, "This random term has no effects. Write (1 | ...) for one.")
        blocks = [(term,) for term in terms] if bar.text == "||" else [terms]
        for grouping in self._groupings(bar.operands[1]):
            self.random += [RandomTerm(b, grouping, node.text.startswith("diag")) for b in blocks]

    def _groupings(self, node: Node) -> list[Term]:
        """The grouping factors to the right of a bar, the finest first."""
        if not node.operands:
            return [(self._variable(node),)]
        if node.text not in (":", "/"):
            problem = "Grouping factors are joined by ':' or '/'. Give others a term of their own."
            raise self._error(node, problem)
        outer, inner = map(self._groupings, node.operands)
        if node.text == "/":
            return [*(_once(term + outer[0]) for term in inner), *outer]
        return [_once(a + b) for a in outer for b in inner]


def _product(operator: str, left: _Sets, right: _Sets) -> _Sets:
    if operator == "%in%":
        terms = [term.union(*right) for term in left]
    elif operator == "/":
        terms = left + [term.union(*left) for term in right]
    else:
        _check_count(len(left) * len(right) // 20)
        terms = [a | b for a in left for b in right]
        terms = left + right + terms if operator == "*" else terms
    terms = list(dict.fromkeys(terms))
    _check_count(len(terms))
    return terms


def _check_count(terms: int) -> None:
    if terms > MOST_COLUMNS:
        raise TooLargeError(
            f"The formula expands to more than {MOST_COLUMNS:,} terms. Cross fewer variables."
        )
