"""One variable of a formula, such as ``x`` or ``I(x^2)``, read into a syntax tree.

The grammar knows names, literals and calls of the functions in `CALLABLES`, and nothing else.
Operators, methods and lists are calls. No part of a formula is ever handed to Python to run.
"""

import re
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from typing import TypeAlias

from eirm.errors import FormulaError
from eirm.formula.calculations.functions import (
    CALLABLES,
    FUNCTIONS,
    METHODS,
    PROPERTIES,
    FormulaFunction,
    FunctionKind,
)
from eirm.formula.calculations.values import State
from eirm.formula.grammar.tokens import Token, syntax_error, token_error

_COMPARISON = 4
#: R's precedence. Python's own operators stand where Python has them.
_INFIX = {
    **dict.fromkeys(["|", "||", "or"], 1),
    **dict.fromkeys(["&", "&&", "and"], 2),
    **dict.fromkeys(["<", "<=", ">", ">=", "==", "!=", "in"], _COMPARISON),
    **dict.fromkeys(["+", "-"], 5),
    **dict.fromkeys(["*", "/", "%", "//"], 6),
    **dict.fromkeys(["%in%", "%%", "%/%"], 7),
    ":": 8,
    **dict.fromkeys(["^", "**"], 10),
}
_PREFIX = {"!": 3, "not": 3, "-": 9, "+": 9, "~": 9}
_KEYWORDS = ("and", "or", "not", "in")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", "'": "'", '"': '"'}
_MOST_DEPTH = 250
_REMEDY = (
    "A formula calculates each row from that row, and from summaries such as mean(x). "
    "Make any other column in pandas first."
)


@dataclass(frozen=True)
class NameNode:
    """A column, or a constant such as ``pi``."""

    name: str


@dataclass(frozen=True)
class LiteralNode:
    """A number or a text."""

    value: int | float | str


@dataclass(frozen=True, eq=False)
class CallNode:
    """A call of one of `CALLABLES`.

    Attributes
    ----------
    name
        The function's key in `CALLABLES`.
    arguments, options
        The arguments by position and by name.
    settings
        Those of them that must be constants. The others may be columns.
    label
        The call's text with even spacing, under which its state is stored. Empty if it has none.
    depth
        The longest chain of calls from this one down.
    """

    name: str
    arguments: tuple["ExpressionNode", ...]
    options: dict[str, "ExpressionNode"]
    settings: tuple["ExpressionNode", ...]
    label: str
    depth: int

    @property
    def function(self) -> FormulaFunction:
        """What is called."""
        return CALLABLES[self.name]

    @property
    def operands(self) -> tuple["ExpressionNode", ...]:
        """All the arguments."""
        return (*self.arguments, *self.options.values())


ExpressionNode: TypeAlias = NameNode | LiteralNode | CallNode


@dataclass(frozen=True, eq=False)
class Expression:
    """A variable as typed.

    Attributes
    ----------
    label
        Its text with even spacing, as formulaic prints it.
    tree
        Its syntax tree.
    fitted
        For the response of a fitted formula, the state of its summaries and transforms.
    """

    label: str
    tree: ExpressionNode
    fitted: State | None = field(default=None, repr=False)

    @property
    def is_name(self) -> bool:
        """Whether this is a bare name, with nothing to compute."""
        return isinstance(self.tree, NameNode)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The columns and constants that it mentions."""
        return tuple(dict.fromkeys(n.name for n in _walk(self.tree) if isinstance(n, NameNode)))

    @cached_property
    def calls(self) -> tuple[CallNode, ...]:
        """The calls that it makes."""
        return tuple(node for node in _walk(self.tree) if isinstance(node, CallNode))

    @property
    def has_state(self) -> bool:
        """Whether any of its calls can store something from the fitted rows."""
        return any(call.label for call in self.calls)

    def columns(self, known: Collection[Hashable]) -> tuple[str, ...]:
        """The columns among `known` that this reads."""
        return tuple(name for name in self.names if name in known)


def _walk(node: ExpressionNode) -> Iterator[ExpressionNode]:
    pending = [node]
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, CallNode):
            pending += reversed(node.operands)


def read_expression(formula: str, tokens: Sequence[Token]) -> Expression:
    """Read the response of `formula`, or one leaf of its right side."""
    if len(tokens) == 1 and tokens[0].kind in ("name", "backticks"):
        name = tokens[0].text.strip("`")
        return Expression(name, NameNode(name))
    tree = _ExpressionReader(formula, tokens).read()
    return Expression(_label(tokens), tree)


class _ExpressionReader:
    """A recursive descent parser, by operator precedence."""

    def __init__(self, formula: str, tokens: Sequence[Token]) -> None:
        self.formula = formula
        self.tokens = [*tokens, Token("end", "", tokens[-1].stop)]
        self.at = 0

    @property
    def current(self) -> Token:
        return self.tokens[self.at]

    def read(self) -> ExpressionNode:
        tree = self._operation()
        if self.current.kind != "end":
            raise self._unreadable()
        return tree

    def _unreadable(self) -> FormulaError:
        start, stop = self.tokens[0].start, self.tokens[-1].stop
        problem = (
            f"This cannot be read from '{self.current.text}' on. A variable is made of columns, "
            "numbers, texts, operators and calls. Put `backticks` around an unusual column name."
        )
        return syntax_error(self.formula, start, stop - start, problem)

    def _skip(self, sign: str) -> bool:
        """Step past the current token if it is this sign."""
        if self.current.text != sign:
            return False
        self.at += 1
        return True

    def _operation(self, lowest: int = 1) -> ExpressionNode:
        """Read operands joined by operators whose precedence is at least `lowest`."""
        first = self.at
        tree = self._prefixed()
        while (precedence := _INFIX.get(self.current.text, 0)) >= lowest:
            operator = self.current
            self.at += 1
            # Powers group from the right, and all else from the left.
            right = self._operation(precedence if operator.text in ("^", "**") else precedence + 1)
            tree = self._call(operator.text, operator, first, [tree, right], {})
            if precedence == _COMPARISON == _INFIX.get(self.current.text):
                problem = "Comparisons cannot be chained. Join them by '&'."
                raise token_error(self.formula, self.current, problem)
        return tree

    def _prefixed(self) -> ExpressionNode:
        first, token = self.at, self.current
        if token.text in _PREFIX:
            self.at += 1
            name = f"unary {token.text}" if token.text in ("+", "-") else token.text
            return self._call(name, token, first, [self._operation(_PREFIX[token.text])], {})
        tree = self._atom()
        while self.current.kind == "name" and self.current.text.startswith("."):
            member = self.current
            self.at += 1
            tree = self._member(tree, member.text[1:], member, first)
        if self.current.text == "[":
            raise token_error(self.formula, self.current, f"Subscripts are not offered. {_REMEDY}")
        return tree

    def _atom(self) -> ExpressionNode:
        first, token = self.at, self.current
        if token.kind in ("sign", "end") and token.text not in ("(", "[", "{"):
            raise self._unreadable()
        self.at += 1
        if token.kind == "backticks":
            return NameNode(token.text[1:-1])
        if token.kind == "text":
            return LiteralNode(_unquoted(token.text))
        if token.kind == "number":
            return LiteralNode(_number(token.text))
        if token.kind == "name":
            return self._named(token, first)
        if token.text == "{":
            return self._call("{}", token, first, self._pairs(), {})
        items, options = self._arguments(")" if token.text == "(" else "]")
        bracketed = token.text == "(" and len(items) == 1 and self.tokens[self.at - 2].text != ","
        if bracketed and not options:
            return items[0]
        return self._call("[]", token, first, items, options)

    def _named(self, token: Token, first: int) -> ExpressionNode:
        """A column, a function's call, or a column with its method, all of which may hold dots."""
        name = token.text.rpartition("::")[2]
        called = self.current.text == "("
        if name.startswith("numpy."):
            name = "np." + name.removeprefix("numpy.")
        if called and (name in FUNCTIONS or (name.startswith("np.") and name in CALLABLES)):
            self.at += 1
            arguments, options = self._arguments(")")
            if name == "Q":
                arguments = [_as_name(argument) for argument in arguments]
            return self._call(name, token, first, arguments, options)
        if "." in name and not name.startswith("np."):
            for member in METHODS if called else PROPERTIES:
                if name.endswith(f".{member}"):
                    column = NameNode(name.removesuffix(f".{member}"))
                    return self._member(column, member, token, first)
        if called:
            raise self._unknown_function(name, token)
        return NameNode(token.text)

    def _member(self, owner: ExpressionNode, name: str, token: Token, first: int) -> CallNode:
        if name in PROPERTIES:
            return self._call(f".{name}", token, first, [owner], {})
        if name not in METHODS or not self._skip("("):
            raise self._unknown_function(f".{name}", token)
        arguments, options = self._arguments(")")
        return self._call(f".{name}", token, first, [owner, *arguments], options)

    def _unknown_function(self, name: str, token: Token) -> FormulaError:
        near = get_close_matches(name, CALLABLES, n=1, cutoff=0.85)
        hint = f" Did you mean '{near[0]}'?" if near else ""
        return token_error(self.formula, token, f"Unknown function '{name}'.{hint} {_REMEDY}")

    def _arguments(self, closing: str) -> tuple[list[ExpressionNode], dict[str, ExpressionNode]]:
        arguments: list[ExpressionNode] = []
        options: dict[str, ExpressionNode] = {}
        while not self._skip(closing):
            token = self.current
            if token.kind == "name" and self.tokens[self.at + 1].text == "=":
                self.at += 2
                name = token.text.replace(".", "_")
                if name in options:
                    raise token_error(self.formula, token, "This argument is given twice.")
                options[name] = self._operation()
            elif options:
                problem = "An argument without a name cannot follow one with a name."
                raise token_error(self.formula, token, problem)
            else:
                arguments.append(self._operation())
            if not self._skip(",") and self.current.text != closing:
                raise self._unreadable()
        return arguments, options

    def _pairs(self) -> list[ExpressionNode]:
        """The keys and values of a dictionary, in turn."""
        items = []
        while not self._skip("}"):
            items.append(self._operation(_INFIX[":"] + 1))
            if not self._skip(":"):
                raise self._unreadable()
            items.append(self._operation())
            if not self._skip(",") and self.current.text != "}":
                raise self._unreadable()
        return items

    def _call(
        self,
        name: str,
        token: Token,
        first: int,
        arguments: list[ExpressionNode],
        options: dict[str, ExpressionNode],
    ) -> CallNode:
        """Check the arguments of the call that runs from token `first` to the current one."""
        function = CALLABLES[name]
        try:
            bound = function.signature.bind(*arguments, **options).arguments
        except TypeError as error:
            problem = f"These arguments do not fit {name}: {error}."
            raise token_error(self.formula, token, problem) from None
        data: list[ExpressionNode] = []
        for parameter in function.data:
            given = bound.get(parameter, ())
            if isinstance(given, dict):
                data += given.values()
            else:
                data += given if isinstance(given, tuple) else [given]
        operands = (*arguments, *options.values())
        data_ids = {id(node) for node in data}
        settings = tuple(node for node in operands if id(node) not in data_ids)
        depth = 1 + max((n.depth for n in operands if isinstance(n, CallNode)), default=0)
        if depth > _MOST_DEPTH:
            raise token_error(self.formula, token, "This calculation chains too many operations.")
        stored = function.takes_state or function.kind is FunctionKind.SUMMARY
        label = _label(self.tokens[first : self.at]) if stored else ""
        return CallNode(name, tuple(arguments), options, settings, label, depth)


def _as_name(node: ExpressionNode) -> ExpressionNode:
    if isinstance(node, LiteralNode) and isinstance(node.value, str):
        return NameNode(node.value)
    return node


def _number(text: str) -> int | float:
    """A whole number stays one while it fits in 64 bits."""
    digits = text.removesuffix("L")
    if digits.isdigit() and len(digits) <= 19 and int(digits) < 2**63:
        return int(digits)
    return float(digits)


def _unquoted(text: str) -> str:
    def unescape(match: re.Match[str]) -> str:
        code = match[1]
        return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPES.get(code, match[0])

    return re.sub(r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|.)", unescape, text[1:-1])


def _label(tokens: Sequence[Token]) -> str:
    """Join tokens with spaces around binary operators and after commas."""
    pieces, after_operand = [], False
    for kind, text, _ in tokens:
        is_operand = text in (")", "]", "}") if kind == "sign" else text not in _KEYWORDS
        if kind == "text":
            pieces.append(repr(_unquoted(text)))
        elif text in (",", "not"):
            pieces.append(f"{text} ")
        elif after_operand and not is_operand and text not in ("(", "[", "=", ":"):
            pieces.append(f" {text} ")
        else:
            pieces.append(text)
        after_operand = is_operand
    return "".join(pieces)
