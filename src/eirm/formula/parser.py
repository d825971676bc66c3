"""From the text of a formula to its response, fixed terms, offsets and random terms."""

import re
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from eirm.errors import FormulaError, OptionError, TooLargeError, unknown
from eirm.formula.grammar.expression import Expression, read_expression
from eirm.formula.grammar.syntax import TermNode, read_tree
from eirm.formula.grammar.tokens import OPENING, Token, after_brackets, syntax_error, tokenize

MOST_TERMS = 5_000
_MOST_CHARACTERS = 200_000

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

    @property
    def name(self) -> str:
        """The grouping factor as lme4 prints it, such as ``id:school``."""
        return ":".join(self.grouping)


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
        The whole formula and its left side, as typed. A one-sided formula's `response` is empty.
    response_expression
        The left side as read. None in a one-sided formula.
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
    response_expression: Expression | None
    terms: tuple[Term, ...]
    offsets: tuple[str, ...]
    random: tuple[RandomTerm, ...]
    expressions: dict[str, Expression]

    @property
    def left(self) -> Expression:
        """The response, which a one-sided formula does not have."""
        if self.response_expression is None:
            raise FormulaError(f"The formula {self.text!r} has no response.")
        return self.response_expression

    @property
    def groupings(self) -> dict[str, Term]:
        """The variables that each grouping factor crosses, by its name."""
        return {term.name: term.grouping for term in self.random}

    @property
    def grouping_names(self) -> tuple[str, ...]:
        """The grouping factors, named as in lme4."""
        return tuple(self.groupings)

    @property
    def covariates(self) -> tuple[str, ...]:
        """The labels of the variables to the left of the bars."""
        return _unique(label for bar in self.random for term in bar.terms for label in term)

    @property
    def predictors(self) -> tuple[str, ...]:
        """The labels of the variables in fixed terms, in offsets and to the left of the bars."""
        fixed = (label for term in self.terms for label in term)
        return _unique([*fixed, *self.offsets, *self.covariates])

    @property
    def grouping_variables(self) -> tuple[str, ...]:
        """The labels of the variables to the right of the bars."""
        return _unique(label for term in self.random for label in term.grouping)

    def with_groupings(self, names: Iterable[str]) -> "Formula":
        """Keep the random terms of some grouping factors only. `text` stays as it was typed.

        Parameters
        ----------
        names
            The grouping factors to keep, from `grouping_names`.

        Returns
        -------
        Formula

        Examples
        --------
        >>> parse("y ~ x + (z|id) + (1|item)").with_groupings(["item"]).predictors
        ('x',)
        """
        kept = [names] if isinstance(names, str) else list(names)
        for name in kept:
            if name not in self.grouping_names:
                raise OptionError(unknown("grouping factor", name, self.grouping_names))
        random = tuple(term for term in self.random if term.name in kept)
        smaller = replace(self, random=random)
        used = (*smaller.predictors, *smaller.grouping_variables)
        return replace(smaller, expressions={label: self.expressions[label] for label in used})

    def variables(self, columns: Iterable[Hashable]) -> Variables:
        """Which of `columns` the formula uses. Names that are not among them are left out.

        >>> parse("y ~ scale(x) + (1 + z | id)").variables(["id", "x", "y", "z", "other"])
        Variables(response=('y',), predictors=('x', 'z'), groupings=('id',))
        """
        known = set(columns)
        grouping = self.grouping_variables
        # As in R, a variable that is only subtracted still decides which rows are complete.
        others = (label for label in self.expressions if label not in grouping)
        return Variables(
            self.response_expression.columns(known) if self.response_expression else (),
            self._columns([*self.predictors, *others], known),
            self._columns(grouping, known),
        )

    def _columns(self, labels: Iterable[str], known: Collection[Hashable]) -> tuple[str, ...]:
        return _unique(name for label in labels for name in self.expressions[label].columns(known))


def parse(text: str) -> Formula:
    """Read a formula in the notation of lme4.

    Parameters
    ----------
    text
        The response, ``~`` and the terms.

    Returns
    -------
    Formula

    Examples
    --------
    >>> formula = parse("correct ~ 0 + item * group + (1 | school/id)")
    >>> formula.terms
    (('item',), ('group',), ('item', 'group'))
    >>> formula.grouping_names
    ('id:school', 'school')
    """
    _check_text(text, example="y ~ item + (1|id)")
    return _parse(text, one_sided=False)


def build_formula(
    response: str | None, terms: Iterable[Term], random: Iterable[RandomTerm] = ()
) -> Formula:
    """Build a formula from terms that cross columns, whose names are never read as code.

    Parameters
    ----------
    response
        The column of the responses, or None for a one-sided formula.
    terms
        The fixed terms. There is an intercept only if the empty term is among them.
    random
        The random terms.

    Returns
    -------
    Formula

    Examples
    --------
    >>> persons = RandomTerm(((),), ("id",))
    >>> build_formula("y", [("item",), ("item", "age group")], [persons]).text
    'y ~ 0 + item + item:`age group` + (1|id)'
    """
    parts = [_sum_of(terms)]
    for bar in random:
        text = f"({_sum_of(bar.terms)}|{_product_of(bar.grouping)})"
        parts.append(f"diag{text}" if bar.diagonal else text)
    if response is None:
        return parse_one_sided(" + ".join(parts))
    return parse(f"{_product_of((response,))} ~ {' + '.join(parts)}")


def _sum_of(terms: Iterable[Term]) -> str:
    terms = list(terms)
    return " + ".join(["1" if () in terms else "0", *(_product_of(t) for t in terms if t)])


def _product_of(columns: Term) -> str:
    if any("`" in name for name in columns):
        raise FormulaError(f"A formula cannot name the columns {columns}. Rename them.")
    return ":".join(name if name.isidentifier() else f"`{name}`" for name in columns)


def parse_one_sided(text: str) -> Formula:
    """Read fixed terms and offsets that have no response, such as those of the discriminations.

    Parameters
    ----------
    text
        The terms, with or without a ``~`` before them.

    Returns
    -------
    Formula
        For `complete_rows` and `build_design`, like any other.

    Examples
    --------
    >>> parse_one_sided("1 + btype + age").terms
    ((), ('btype',), ('age',))
    """
    _check_text(text, example="0 + item")
    return _parse(text, one_sided=True)


def _check_text(text: str, example: str) -> None:
    if not isinstance(text, str):
        raise FormulaError(f"A formula is text such as '{example}', not a {type(text).__name__}.")
    if len(text) > _MOST_CHARACTERS:
        raise TooLargeError(
            f"The formula has {len(text):,} characters; the limit is {_MOST_CHARACTERS:,}. "
            "Use one factor in place of many indicator columns."
        )


@lru_cache(maxsize=256)
def _parse(text: str, one_sided: bool) -> Formula:
    left, right = _split_sides(text, one_sided)
    algebra = _TermAlgebra(text, {}, fixed=True, offers_random=not one_sided)
    try:
        response = read_expression(text, left) if left else None
        terms = algebra.read(read_tree(text, right))
    except RecursionError:
        raise FormulaError("The formula chains too many operators to be read.") from None
    return Formula(
        text=text,
        response=text[left[0].start : left[-1].stop] if left else "",
        response_expression=response,
        terms=terms,
        offsets=_unique(algebra.offsets),
        random=_merged(algebra.random),
        expressions=algebra.expressions,
    )


def _split_sides(text: str, one_sided: bool) -> tuple[list[Token], list[Token]]:
    """The tokens before and after the first ``~`` outside brackets."""
    tokens = tokenize(text)
    at = 0
    while at < len(tokens) and tokens[at].text != "~":
        at = after_brackets(tokens, at) if tokens[at].text in OPENING else at + 1
    has_tilde = at < len(tokens)
    if one_sided and has_tilde and at > 0:
        problem = "These terms take no response. Give what follows the '~', as in 0 + item."
        raise syntax_error(text, 0, tokens[at].stop, problem)
    if not one_sided and (at == 0 or not has_tilde):
        problem = "A formula starts with the response and '~', as in y ~ item + (1|id)."
        raise syntax_error(text, tokens[0].start if has_tilde else 0, 1, problem)
    return (tokens[:at], tokens[at + 1 :]) if has_tilde else ([], tokens)


def _unique(labels: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(labels))


def _merged(random: list[RandomTerm]) -> tuple[RandomTerm, ...]:
    """Give ``a:b`` and ``b:a`` one spelling, and keep a repeated term once."""
    spelling: dict[frozenset[str], Term] = {}
    renamed = (
        RandomTerm(r.terms, spelling.setdefault(frozenset(r.grouping), r.grouping), r.diagonal)
        for r in random
    )
    return tuple(dict.fromkeys(renamed))


class _TermAlgebra:
    """R's term algebra for the fixed part, or for what stands to the left of one bar."""

    def __init__(
        self,
        text: str,
        expressions: dict[str, Expression],
        fixed: bool,
        offers_random: bool = False,
    ) -> None:
        self.text, self.expressions = text, expressions
        self.fixed, self.offers_random = fixed, offers_random
        self.intercept = True
        self.order: dict[str, int] = {}
        self.offsets: list[str] = []
        self.random: list[RandomTerm] = []

    def read(self, tree: TermNode) -> tuple[Term, ...]:
        """Terms by degree, and a term's variables by their first mention."""
        by_degree = sorted(self._terms(tree, adding=True, alone=True), key=len)
        terms = tuple(tuple(sorted(term, key=self.order.__getitem__)) for term in by_degree)
        return ((), *terms) if self.intercept else terms

    def _error(self, node: TermNode, problem: str) -> FormulaError:
        return syntax_error(self.text, node.start, len(node.text), problem)

    def _terms(self, node: TermNode, adding: bool, alone: bool) -> _Sets:
        """`adding` is false after a minus sign, and `alone` is false inside a product."""
        if node.text in ("|", "||") or re.match(r"(diag|us)\s*\(", node.text):
            self._check_added(node, adding and alone, "A random term")
            if not self.offers_random:
                raise self._error(node, "These terms are all fixed. Take the random term out.")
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

    def _operand(self, node: TermNode, adding: bool) -> _Sets:
        terms = self._terms(node, adding, alone=False)
        if not terms:
            raise self._error(node, "Only variables can be crossed. Put arithmetic inside I(...).")
        return terms

    def _sum(self, nodes: Iterable[TermNode], adding: bool, alone: bool) -> _Sets:
        terms: dict[frozenset[str], None] = {}
        for node in nodes:
            if node.text == "-":
                for term in self._terms(node.operands[0], not adding, alone):
                    terms.pop(term, None)
            else:
                terms.update(dict.fromkeys(self._terms(node, adding, alone)))
        return list(terms)

    def _power(self, base: _Sets, exponent: TermNode) -> _Sets:
        if not re.fullmatch(r"[1-9][0-9]{0,3}", exponent.text):
            raise self._error(exponent, "The power of a set of terms is a whole number from 1.")
        terms = base
        for _ in range(min(int(exponent.text), len(base)) - 1):
            terms = _product(":", base, terms)
        return terms

    def _leaf(self, node: TermNode, adding: bool, alone: bool) -> _Sets:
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

    def _variable(self, node: TermNode) -> str:
        if node.text == ".":
            raise self._error(node, "'.' for all other columns is not offered. Name the terms.")
        expression = read_expression(self.text, node.tokens)
        if not expression.names:
            problem = "A term is 0, 1 or made of columns. Put `backticks` around an unusual name."
            raise self._error(node, problem)
        if self.expressions.setdefault(expression.label, expression).names != expression.names:
            raise self._error(node, "This is both the name of a column and a call. Rename it.")
        return expression.label

    def _check_added(self, node: TermNode, added: bool, what: str) -> None:
        if not self.fixed:
            raise self._error(node, f"{what} cannot stand inside a random term.")
        if not added:
            raise self._error(node, f"{what} can only be added to the formula, with '+'.")

    def _random_term(self, node: TermNode) -> None:
        bar = node
        if not node.operands:
            bar = read_tree(self.text, node.tokens[1:])
            if bar.text not in ("|", "||"):
                raise self._error(node, "This takes one random term, as in diag(1 + x | id).")
        terms = _TermAlgebra(self.text, self.expressions, fixed=False).read(bar.operands[0])
        if not terms:
            raise self._error(bar, "This random term has no effects. Write (1 | ...) for one.")
        blocks = [(term,) for term in terms] if bar.text == "||" else [terms]
        diagonal = node.text.startswith("diag")
        for grouping in self._groupings(bar.operands[1]):
            self.random += [RandomTerm(block, grouping, diagonal) for block in blocks]

    def _groupings(self, node: TermNode) -> list[Term]:
        """The grouping factors to the right of a bar, the finest first."""
        if not node.operands:
            return [(self._variable(node),)]
        if node.text not in (":", "/"):
            problem = "Grouping factors are joined by ':' or '/'. Give others a term of their own."
            raise self._error(node, problem)
        outer, inner = map(self._groupings, node.operands)
        _check_count(len(outer) * len(inner))
        if node.text == "/":
            return [*(_unique(term + outer[0]) for term in inner), *outer]
        return [_unique(a + b) for a in outer for b in inner]


def _product(operator: str, left: _Sets, right: _Sets) -> _Sets:
    if operator == "%in%":
        terms = [term.union(*right) for term in left]
    elif operator == "/":
        terms = left + [term.union(*left) for term in right]
    else:
        # Repeats can only be counted afterwards, so the pairs are held to a looser limit first.
        _check_count(len(left) * len(right) // 20)
        terms = [a | b for a in left for b in right]
        terms = left + right + terms if operator == "*" else terms
    terms = list(dict.fromkeys(terms))
    _check_count(len(terms))
    return terms


def _check_count(terms: int) -> None:
    if terms > MOST_TERMS:
        raise TooLargeError(
            f"The formula expands to more than {MOST_TERMS:,} terms. Cross fewer variables."
        )
