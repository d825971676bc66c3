"""The functions and constants that a formula can name."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
from formulaic import transforms
from formulaic.transforms import contrasts
from scipy import special

from eirm.arrays import Floats
from eirm.errors import DataError, FormulaError
from eirm.formula import bases, factors
from eirm.formula.factors import State, as_text, complete_factor


def numbers(value: Any) -> Any:
    """A value ready for arithmetic: in floats, which neither wrap around nor add up as booleans."""
    if not isinstance(value, pd.Series):
        return np.asarray(value, float)[()]
    if value.dtype.kind not in "biuf":
        name = "A factor" if value.name is None else f"Column {value.name!r}"
        raise FormulaError(f"{name} is not numeric. Convert it with pandas.to_numeric.")
    return value.astype(float)


def defined(value: Any) -> Any:
    """A value ready for a comparison, which would turn NaN into False unnoticed."""
    if np.any(pd.isna(value)):
        raise DataError("A value to be compared is nan, as the logarithm of a negative number is.")
    return value


def truth(value: Any) -> Any:
    """A value as booleans. As in R, every number but zero is true."""
    return defined(numbers(value)) != 0


def _numeric(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, *args, **options: function(numbers(x), *args, **options)


def _summary(function: Callable[..., Any]) -> Callable[..., Any]:
    # R's na.rm is accepted and has nothing to do: missing rows are gone by now.
    return lambda x, *, na_rm=True: function(numbers(x))


def _scale(x: Any, center: Any = True, scale: Any = True, ddof: int = 1, *, _state: State) -> Any:
    scaled = transforms.scale(numbers(x).to_numpy(), center, scale, ddof, _state=_state)
    if _state["scale"] == 0:
        raise FormulaError("A constant cannot be scaled.")
    return scaled


def _standardize(
    x: Any, center: bool = True, rescale: bool = True, ddof: int = 0, *, _state: State
) -> Any:
    return _scale(x, center, rescale, ddof, _state=_state)


def _as_numeric(x: pd.Series, *, _state: State) -> Any:
    """Numbers as they are, text as the number it spells, a factor as 1, 2, ... by level."""
    if not _state and not isinstance(x.dtype, pd.CategoricalDtype):
        return pd.to_numeric(x).astype(float)
    found = complete_factor(x)
    levels: pd.Index = _state.setdefault("levels", found.levels)
    spelled = pd.to_numeric(levels.map(as_text), errors="coerce").to_numpy(float)
    if not np.isnan(spelled).any() and (spelled != np.arange(1, len(levels) + 1)).any():
        raise FormulaError(
            "The levels are numbers, and R would use their positions instead. "
            "For the numbers, write as.numeric(as.character(...))."
        )
    return found.recoded(levels, "The factor") + 1.0


def _as_character(x: pd.Series) -> Any:
    found = complete_factor(x)
    return np.array([as_text(level) for level in found.levels], object)[found.codes]


def _seq(start: float, stop: float, by: float | None = None) -> list[Any]:
    by = by or (1 if stop >= start else -1)
    count = int((stop - start) / by + 1e-10) + 1
    if count > 100_000:
        raise FormulaError("This sequence is too long.")
    return [start + by * k for k in range(count)]


def _combine(*values: Any) -> list[Any]:
    if any(isinstance(value, pd.Series) for value in values):
        raise FormulaError("c() joins constants. For a factor, write C() or factor().")
    return [part for value in values for part in (value if np.ndim(value) else [value])]


def _cbind(*columns: Any, **named: Any) -> Floats:
    return np.column_stack(np.broadcast_arrays(*map(numbers, [*columns, *named.values()])))


def _dummy(x: pd.Series, level: Any) -> Floats:
    return factors.is_in(x, [level]).astype(float)


_CONTRASTS: dict[str, Any] = {
    "Treatment": factors.Treatment,
    "Sum": contrasts.SumContrasts,
    "Helmert": contrasts.HelmertContrasts,
    "Diff": contrasts.DiffContrasts,
    "Poly": contrasts.PolyContrasts,
    "contr.treatment": factors.r_treatment,
    "contr.sum": lambda n=None: contrasts.SumContrasts(),
    "contr.helmert": lambda n=None: contrasts.HelmertContrasts(),
    "contr.poly": lambda n=None, scores=None: contrasts.PolyContrasts(scores),
    "contr.SAS": lambda n=None: contrasts.SASContrasts(),
}

CONSTANTS: dict[str, Any] = {
    **dict.fromkeys(["TRUE", "True", "T"], True),
    **dict.fromkeys(["FALSE", "False", "F"], False),
    **dict.fromkeys(["NULL", "None"], None),
    **{"pi": np.pi, "Inf": np.inf, "float": float, "int": int, "bool": bool, "str": str},
    **{name: _CONTRASTS[f"contr.{name}"] for name in ("sum", "helmert", "poly", "treatment")},
    **_CONTRASTS,
}

ROW_WISE: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["I", "Q"], lambda x: x),
    **dict.fromkeys(["factor", "as.factor"], factors.factor),
    **dict.fromkeys(["ordered", "as.ordered"], partial(factors.factor, ordered=True)),
    **{
        name: _numeric(getattr(np, name))
        for name in "abs exp expm1 log2 log10 log1p sqrt sign floor trunc sin cos tan tanh".split()  # noqa: SIM905
    },
    **_CONTRASTS,
    "C": factors.with_contrasts,
    "relevel": factors.relevel,
    "interaction": factors.interaction,
    "dummy": _dummy,
    "offset": numbers,
    "cbind": _cbind,
    "c": _combine,
    "seq": _seq,
    "as.numeric": _as_numeric,
    "as.integer": lambda x, *, _state: np.trunc(_as_numeric(x, _state=_state)),
    "as.character": _as_character,
    "ifelse": lambda test, yes, no: np.where(truth(test), yes, no),
    "log": _numeric(lambda x, base=np.e: np.log(x) / np.log(base)),
    "ceiling": _numeric(np.ceil),
    "round": _numeric(lambda x, digits=0: np.round(x, int(digits))),
    "pmin": lambda *values: reduce(np.minimum, map(numbers, values)),
    "pmax": lambda *values: reduce(np.maximum, map(numbers, values)),
    "plogis": _numeric(special.expit),
    "qlogis": _numeric(special.logit),
    "pnorm": _numeric(special.ndtr),
    "qnorm": _numeric(special.ndtri),
}
"""Functions whose value on a row does not depend on how often other rows occur."""

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **ROW_WISE,
    **{name: _summary(getattr(np, name)) for name in ("mean", "median", "min", "max", "sum")},
    "sd": _summary(partial(np.std, ddof=1)),
    "var": _summary(partial(np.var, ddof=1)),
    "quantile": _numeric(lambda x, probs=(0, 0.25, 0.5, 0.75, 1): np.quantile(x, probs)),
    "scale": _scale,
    "center": partial(_scale, scale=False),
    "standardize": _standardize,
    "cut": factors.cut,
    "poly": bases.poly,
    "bs": bases.bs,
    "ns": bases.ns,
}
