"""The list of everything that a formula can name. What is not here cannot be reached."""

import inspect
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property, partial

import numpy as np
import pandas as pd
from scipy import special

from eirm.errors import FormulaError
from eirm.formula import contrasts
from eirm.formula.calculations import categorical, elementwise, transforms
from eirm.formula.calculations.elementwise import binary, ordering, unary
from eirm.formula.calculations.values import Constant, Value, numbers, whole_number
from eirm.formula.contrasts import Contrasts

_LONGEST_SEQUENCE = 100_000


class FunctionKind(Enum):
    """How a function's value depends on the rows."""

    ELEMENTWISE = auto()
    """Of columns or constants, entry by entry."""
    RECODING = auto()
    """Of columns. A row's value depends at most on which levels were fitted."""
    TRANSFORM = auto()
    """Of a column, with parameters that are estimated from the fitted rows and stored."""
    SUMMARY = auto()
    """From a column to a constant, which is stored."""
    CONSTANT = auto()
    """From constants to a constant."""


@dataclass(frozen=True, eq=False)
class FormulaFunction:
    """A function of formulas. Only the parameters named in `data` may be given a column.

    If the first parameter of `apply` is called ``state``, it receives the call's stored state.
    """

    apply: Callable[..., Value]
    kind: FunctionKind
    data: tuple[str, ...] = ("x",)

    @cached_property
    def takes_state(self) -> bool:
        """Whether `apply` takes the call's state before the formula's arguments."""
        return "state" in inspect.signature(self.apply).parameters

    @cached_property
    def signature(self) -> inspect.Signature:
        """The parameters that a formula can give."""
        signature = inspect.signature(self.apply)
        parameters = [p for p in signature.parameters.values() if p.name != "state"]
        return signature.replace(parameters=parameters)


def _elementwise(apply: Callable[..., Value], *further: str) -> FormulaFunction:
    return FormulaFunction(apply, FunctionKind.ELEMENTWISE, ("x", "y", *further))


_recoding = partial(FormulaFunction, kind=FunctionKind.RECODING)
_transform = partial(FormulaFunction, kind=FunctionKind.TRANSFORM)
_constant = partial(FormulaFunction, kind=FunctionKind.CONSTANT, data=())


def _summary(function: Callable[..., Value]) -> FormulaFunction:
    # R's na.rm is accepted and has nothing to do: missing rows are gone by now.
    def summarize(x: Value, *, na_rm: bool = True) -> Value:
        return function(np.asarray(numbers(x)))

    return FormulaFunction(summarize, FunctionKind.SUMMARY)


def _spread(function: Callable[..., Value], default_ddof: int) -> FormulaFunction:
    def summarize(x: Value, *, ddof: int = default_ddof, na_rm: bool = True) -> Value:
        return function(np.asarray(numbers(x)), ddof=whole_number("ddof", ddof, 0, 1))

    return FormulaFunction(summarize, FunctionKind.SUMMARY)


def _quantile(
    x: Value, probs: float | Sequence[float] = (0, 0.25, 0.5, 0.75, 1), *, na_rm: bool = True
) -> Value:
    return np.quantile(numbers(x), probs)


def _sequence(start: float, stop: float, by: float | None = None) -> Constant:
    by = by or (1 if stop >= start else -1)
    count = whole_number("The length", int((stop - start) / by + 1e-10) + 1, 1, _LONGEST_SEQUENCE)
    return [start + by * k for k in range(count)]


def _linspace(start: float, stop: float, num: int = 50) -> Constant:
    return np.linspace(float(start), float(stop), whole_number("num", num, 1, _LONGEST_SEQUENCE))


def _arange(start: float, stop: float | None = None, step: float = 1) -> Constant:
    if stop is None:
        start, stop = 0, start
    whole_number("The length", np.ceil((stop - start) / step), 1, _LONGEST_SEQUENCE)
    return np.arange(start, stop, step)


def _combine(*values: Constant) -> Constant:
    combined: list[Constant] = []
    for value in values:
        combined += list(value) if isinstance(value, list | np.ndarray) else [value]
    return combined


def _dictionary(*keys_and_values: Constant) -> Constant:
    entries: dict[Hashable, Constant] = {}
    for key, value in zip(keys_and_values[::2], keys_and_values[1::2], strict=True):
        if not isinstance(key, str | int | float):
            raise FormulaError("The keys of a dictionary are texts or numbers.")
        entries[key] = value
    return entries


def _date_part(name: str) -> FormulaFunction:
    return _recoding(lambda x: getattr(x.dt, name))


_EQUAL = _elementwise(elementwise.equal)
_UNEQUAL = _elementwise(lambda x, y: elementwise.negation(elementwise.equal(x, y)))
_CONTAINED = _recoding(elementwise.contained)
_ROUND = _elementwise(elementwise.rounded)
_IFELSE = _elementwise(elementwise.ifelse, "test", "yes", "no")
_SHARED_SUMMARIES = {
    "mean": _summary(np.mean),
    "median": _summary(np.median),
    "min": _summary(np.min),
    "max": _summary(np.max),
    "sum": _summary(np.sum),
}

#: By sign. Lists and dictionaries are calls too.
OPERATORS: dict[str, FormulaFunction] = {
    "+": _elementwise(binary(operator.add)),
    "-": _elementwise(binary(operator.sub)),
    "*": _elementwise(binary(operator.mul)),
    "/": _elementwise(binary(operator.truediv)),
    **dict.fromkeys(["^", "**"], _elementwise(binary(operator.pow))),
    **dict.fromkeys(["%%", "%"], _elementwise(binary(operator.mod))),
    **dict.fromkeys(["%/%", "//"], _elementwise(binary(operator.floordiv))),
    "<": _elementwise(ordering(operator.lt)),
    "<=": _elementwise(ordering(operator.le)),
    ">": _elementwise(ordering(operator.gt)),
    ">=": _elementwise(ordering(operator.ge)),
    "==": _EQUAL,
    "!=": _UNEQUAL,
    **dict.fromkeys(["&", "&&", "and"], _elementwise(elementwise.both)),
    **dict.fromkeys(["|", "||", "or"], _elementwise(elementwise.either)),
    **dict.fromkeys(["!", "~", "not"], _elementwise(elementwise.negation)),
    **dict.fromkeys(["%in%", "in"], _CONTAINED),
    "unary -": _elementwise(elementwise.negative),
    "unary +": _elementwise(elementwise.positive),
    ":": _constant(_sequence),
    "[]": _constant(lambda *values: list(values)),
    "{}": _constant(_dictionary),
}


def _r_contrasts(result: Contrasts) -> Callable[..., Contrasts]:
    """R's contrast functions take the number of levels, which the factor itself gives."""

    def make(n: int | None = None) -> Contrasts:
        return result

    return make


def _r_polynomial(n: int | None = None, scores: Sequence[float] | None = None) -> Contrasts:
    return contrasts.polynomial(scores)


_CONTRASTS: dict[str, Callable[..., Contrasts]] = {
    "Treatment": contrasts.treatment,
    "Sum": lambda: Contrasts("sum"),
    "Helmert": contrasts.helmert,
    "Diff": contrasts.difference,
    "Poly": contrasts.polynomial,
    "contr.treatment": contrasts.r_treatment,
    "contr.sum": _r_contrasts(Contrasts("sum")),
    "contr.helmert": _r_contrasts(Contrasts("helmert")),
    "contr.poly": _r_polynomial,
    "contr.SAS": _r_contrasts(Contrasts("treatment", position=-1)),
}

#: Names that stand for a value, unless a column has that name.
CONSTANTS: dict[str, Constant] = {
    **dict.fromkeys(["TRUE", "True", "T"], True),
    **dict.fromkeys(["FALSE", "False", "F"], False),
    **dict.fromkeys(["NULL", "None"], None),
    **dict.fromkeys(["pi", "np.pi", "numpy.pi"], np.pi),
    **dict.fromkeys(["Inf", "np.inf", "numpy.inf"], np.inf),
    **dict.fromkeys(["np.e", "numpy.e"], math.e),
    **{name: name for name in ("float", "int", "bool", "str")},
    **{name: _CONTRASTS[f"contr.{name}"]() for name in ("sum", "helmert", "poly", "treatment")},
    **{name: make() for name, make in _CONTRASTS.items()},
}

_SAME_IN_NUMPY = (
    "abs", "exp", "expm1", "log2", "log10", "log1p", "sqrt", "sign", "floor", "trunc", "sin", "cos",
    "tan", "tanh",
)  # fmt: skip

#: Called by name, as ``log(x)``.
FUNCTIONS: dict[str, FormulaFunction] = {
    **dict.fromkeys(["I", "Q"], _elementwise(lambda x: x)),
    **{name: _elementwise(unary(getattr(np, name))) for name in _SAME_IN_NUMPY},
    "offset": _elementwise(unary(lambda x: x)),
    "log": _elementwise(elementwise.log, "base"),
    "ceiling": _elementwise(unary(np.ceil)),
    "round": _ROUND,
    "pmin": _elementwise(elementwise.pmin),
    "pmax": _elementwise(elementwise.pmax),
    "plogis": _elementwise(unary(special.expit)),
    "qlogis": _elementwise(unary(special.logit)),
    "pnorm": _elementwise(unary(special.ndtr)),
    "qnorm": _elementwise(unary(special.ndtri)),
    "ifelse": _IFELSE,
    "cbind": _elementwise(elementwise.cbind, "named"),
    **dict.fromkeys(["factor", "as.factor"], _recoding(categorical.factor)),
    **dict.fromkeys(["ordered", "as.ordered"], _recoding(categorical.ordered)),
    "C": _recoding(categorical.with_contrasts),
    "relevel": _recoding(categorical.relevel),
    "interaction": _recoding(categorical.interaction),
    "dummy": _recoding(elementwise.dummy),
    "as.numeric": _recoding(categorical.as_numeric),
    "as.integer": _recoding(categorical.as_integer),
    "as.character": _recoding(categorical.as_character),
    "scale": _transform(transforms.scale),
    "center": _transform(transforms.center),
    "standardize": _transform(transforms.standardize),
    "poly": _transform(transforms.poly),
    "bs": _transform(transforms.bs),
    "ns": _transform(transforms.ns),
    "cut": _transform(categorical.cut),
    **_SHARED_SUMMARIES,
    "sd": _spread(np.std, 1),
    "var": _spread(np.var, 1),
    "quantile": FormulaFunction(_quantile, FunctionKind.SUMMARY),
    "c": _constant(_combine),
    "seq": _constant(_sequence),
    **{name: _constant(make) for name, make in _CONTRASTS.items()},
}

_NUMPY_SUMMARIES = {
    **_SHARED_SUMMARIES,
    "std": _spread(np.std, 0),
    "var": _spread(np.var, 0),
    "quantile": FormulaFunction(lambda x, q: _quantile(x, q), FunctionKind.SUMMARY),
    "percentile": FormulaFunction(lambda x, q: np.percentile(numbers(x), q), FunctionKind.SUMMARY),
}

#: Called as ``np.log(x)``. A ufunc with a signature, such as matmul, works across rows.
NUMPY_FUNCTIONS: dict[str, FormulaFunction] = {
    **{
        name: _elementwise(elementwise.from_ufunc(ufunc))
        for name, ufunc in vars(np).items()
        if isinstance(ufunc, np.ufunc) and ufunc.signature is None and ufunc.nout == 1
    },
    "equal": _EQUAL,
    "not_equal": _UNEQUAL,
    "where": _IFELSE,
    **dict.fromkeys(["round", "around"], _ROUND),
    "clip": _elementwise(
        lambda x, a_min=None, a_max=None: elementwise.clip(x, a_min, a_max), "a_min", "a_max"
    ),
    "sinc": _elementwise(unary(np.sinc)),
    "nan_to_num": _elementwise(unary(np.nan_to_num)),
    "isin": _CONTAINED,
    "digitize": _recoding(lambda x, bins, right=False: np.digitize(numbers(x), bins, right)),
    "interp": _recoding(lambda x, xp, fp: np.interp(numbers(x), xp, fp)),
    **_NUMPY_SUMMARIES,
    **{
        f"nan{name}": _summary(getattr(np, f"nan{name}"))
        for name in (*_SHARED_SUMMARIES, "std", "var")
    },
    "amin": _SHARED_SUMMARIES["min"],
    "amax": _SHARED_SUMMARIES["max"],
    "average": _SHARED_SUMMARIES["mean"],
    "ptp": _summary(np.ptp),
    "array": _elementwise(lambda x: x),
    "linspace": _constant(_linspace),
    "arange": _constant(_arange),
}

_OPERATOR_METHODS = {
    "add": "+", "sub": "-", "mul": "*", "div": "/", "pow": "^", "mod": "%%", "floordiv": "%/%",
    "eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">=",
}  # fmt: skip

#: Called on a column, as ``x.mean()``, with the meaning that pandas gives them.
METHODS: dict[str, FormulaFunction] = {
    **{name: OPERATORS[sign] for name, sign in _OPERATOR_METHODS.items()},
    "abs": FUNCTIONS["abs"],
    "round": _ROUND,
    "clip": _elementwise(elementwise.clip, "lower", "upper"),
    "between": _elementwise(elementwise.between, "left", "right"),
    "where": _elementwise(
        lambda x, cond, other: elementwise.ifelse(cond, x, other), "cond", "other"
    ),
    "mask": _elementwise(
        lambda x, cond, other: elementwise.ifelse(cond, other, x), "cond", "other"
    ),
    "isin": _CONTAINED,
    "astype": _recoding(elementwise.astype),
    "map": _recoding(elementwise.mapped),
    "replace": _recoding(elementwise.replaced),
    "str.lower": _recoding(lambda x: x.str.lower()),
    "str.upper": _recoding(lambda x: x.str.upper()),
    "str.strip": _recoding(lambda x: x.str.strip()),
    "str.len": _recoding(lambda x: x.str.len()),
    "str.startswith": _recoding(lambda x, pat: x.str.startswith(pat)),
    "str.endswith": _recoding(lambda x, pat: x.str.endswith(pat)),
    **_SHARED_SUMMARIES,
    "std": _spread(np.std, 1),
    "var": _spread(np.var, 1),
    "quantile": FormulaFunction(lambda x, q=0.5: _quantile(x, q), FunctionKind.SUMMARY),
    "count": FormulaFunction(lambda x: len(x), FunctionKind.SUMMARY),
    "nunique": FormulaFunction(lambda x: pd.Series(x).nunique(), FunctionKind.SUMMARY),
}

#: Written after a column without brackets, as ``date.dt.year``.
PROPERTIES: dict[str, FormulaFunction] = {
    f"dt.{name}": _date_part(name)
    for name in ("year", "quarter", "month", "day", "dayofweek", "dayofyear", "hour", "days")
}

#: Every function, by the name that a syntax tree calls it.
CALLABLES: dict[str, FormulaFunction] = {
    **OPERATORS,
    **FUNCTIONS,
    **{f"np.{name}": function for name, function in NUMPY_FUNCTIONS.items()},
    **{f".{name}": function for name, function in (METHODS | PROPERTIES).items()},
}
