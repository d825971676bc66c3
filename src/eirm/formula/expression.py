"""One variable of a formula, such as ``x`` or ``I(x^2)``, read into a Python syntax tree.

R's spellings are rewritten token by token so that Python's parser gives them R's precedence.
Every name becomes a numbered placeholder, so a column's name is never read as code.
"""

import ast
import re
from collections.abc import Collection, Hashable
from dataclasses import dataclass

from eirm.errors import ignore_library_warnings
from eirm.formula.syntax import QUOTED, Node, syntax_error

_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?L?(?![\w.])"
_TOKEN = re.compile(
    rf"{QUOTED}|{_NUMBER}|(?:\w+::)?[\w.]+|%in%|%/%|%%|\*\*|//|&&|\|\||[<>=!]=|\S", re.S
)
_SPELLINGS = {
    "^": "**", "&": "and", "&&": "and", "|": "or", "||": "or", "!": "not",
    "%in%": "@", "%%": "%", "%/%": "//",
}  # fmt: skip
_KEYWORDS = ("and", "or", "not", "in")


@dataclass(frozen=True, eq=False)
class Expression:
    """A variable as typed.

    Attributes
    ----------
    label
        Its text with even spacing, as formulaic prints it.
    tree
        Name ``_3`` in it stands for ``names[3]``.
    names
        The columns, constants and functions that it mentions.
    called
        Whether each of `names` is called.
    """

    label: str
    tree: ast.expr
    names: tuple[str, ...]
    called: tuple[bool, ...]

    @property
    def is_name(self) -> bool:
        """Whether this is a bare name, with nothing to compute."""
        return isinstance(self.tree, ast.Name)

    def columns(self, known: Collection[Hashable]) -> tuple[str, ...]:
        """The columns among `known` that this reads."""
        if self.is_name:
            return self.names if self.names[0] in known else ()
        found = (owner(n, c, known) for n, c in zip(self.names, self.called, strict=True))
        return tuple(dict.fromkeys(name for name in found if name is not None))


def owner(name: str, called: bool, known: Collection[Hashable]) -> str | None:
    """The column that a dotted name starts with: ``a.b`` itself, or ``x`` for ``x.mean()``."""
    parts = name.split(".")
    starts = (".".join(parts[:n]) for n in range(len(parts) - called, 0, -1))
    return next((start for start in starts if start in known), None)


def read_expression(formula: str, leaf: Node) -> Expression:
    """Read one leaf of a formula."""
    tokens = _TOKEN.findall(leaf.text)
    names: list[tuple[str, bool]] = []
    try:
        with ignore_library_warnings(Warning, module="<unknown>"):
            tree = ast.parse(" ".join(_as_python(tokens, names)), mode="eval").body
            label = names[0][0] if tokens == [leaf.text] and names else _label(tokens)
    except (SyntaxError, ValueError, MemoryError):
        problem = "This cannot be read. Put `backticks` around an unusual column name."
        raise syntax_error(formula, leaf.start, len(leaf.text), problem) from None
    if "%%" in tokens or "%/%" in tokens or "%in%" in tokens:
        tree = _TightSpecials().visit(tree)
    return Expression(label, tree, tuple(n for n, _ in names), tuple(c for _, c in names))


def _as_python(tokens: list[str], names: list[tuple[str, bool]]) -> list[str]:
    """Rewrite the tokens, and add each name to `names` with whether it is called."""

    def placeholder(name: str, called: bool = False) -> str:
        names.append((name, called))
        return f"_{len(names) - 1}"

    out: list[str] = []
    for at, token in enumerate(tokens):
        before = ["", "", *tokens[max(at - 2, 0) : at]][-2:]
        after = tokens[at + 1] if at + 1 < len(tokens) else ""
        if token == "#":
            raise SyntaxError
        if token[0] == "`":
            out.append(placeholder(token[1:-1]))
        elif token[0] in "\"'":
            quoted = before == ["Q", "("]
            out.append(placeholder(ast.literal_eval(token)) if quoted else token)
        elif re.fullmatch(_NUMBER, token):
            number = token.removesuffix("L")
            if before[1] == ":" and re.fullmatch(_NUMBER, before[0]) and "{" not in tokens:
                out[-2:] = [f"{placeholder('seq', True)}({out[-2]}, {number})"]
            else:
                out.append(number)
        elif not re.match(r"[\w.]", token) or (token in _KEYWORDS and len(tokens) > 1):
            out.append(_SPELLINGS.get(token, token))
        elif after == "=":
            out.append(token.replace(".", "_"))
        elif token[0] == "." and (before[1] in (")", "]") or before[1].startswith("`")):
            out.append(token)
        else:
            out.append(placeholder(token.rpartition("::")[2], after == "("))
    return out


def _label(tokens: list[str]) -> str:
    label, after_operand = "", False
    for token in tokens:
        operand = bool(re.match(r"""[\w.`"')\]}]""", token)) and token not in _KEYWORDS
        if token[0] in "\"'":
            label += repr(ast.literal_eval(token))
        elif token in (",", "not"):
            label += f"{token} "
        elif after_operand and not operand and token not in "([=:":
            label += f" {token} "
        else:
            label += token
        after_operand = operand
    return label


class _TightSpecials(ast.NodeTransformer):
    """R binds ``%in%``, ``%%`` and ``%/%`` more tightly than ``*`` and ``/``; Python does not."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.BinOp:
        self.generic_visit(node)
        left = node.left
        if (
            isinstance(node.op, ast.MatMult | ast.Mod | ast.FloorDiv)
            and isinstance(left, ast.BinOp)
            and isinstance(left.op, ast.Mult | ast.Div)
            and left.col_offset == node.col_offset
        ):
            node.left, left.right = left.right, node
            return left
        return node
