"""The reference grid: the combinations of predictors over which marginal means average."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Self

import numpy as np
import pandas as pd

from eirm.arrays import Floats, Ints, sum_by
from eirm.errors import OptionError, TooLargeError, listing, unknown
from eirm.formula import Recipe, Variable
from eirm.formula.factors import as_factor, positions
from eirm.model.data import ModelData
from eirm.model.extended.state import Extension
from eirm.numerics.codes import Distinct, constant_within

MOST_ROWS = 1_000_000
_SUMMARIES = ["mean", "low", "high"]


@dataclass(frozen=True, eq=False)
class ReferenceGrid:
    """The factors' levels and the covariates' means, as in emmeans. It holds no person's values.

    Attributes
    ----------
    blocks
        The grid is their cross product. A block has a row for each level of a factor, and
        columns for that factor and for those that it determines, as items do their properties.
    shares
        For each block, the share of the responses that each of its rows has.
    covariates
        The `mean` of each other column, and the `low` and `high` ends of its central 95%.
    """

    blocks: tuple[pd.DataFrame, ...]
    shares: tuple[Floats, ...]
    covariates: pd.DataFrame

    @classmethod
    def of(cls, data: ModelData, names: Sequence[str] | None = None) -> Self:
        """Summarize the columns that the predictors use, or some of them."""
        frame, weights = predictor_rows(data)
        variables = list(predictor_variables(data.recipe, data.extension).values())
        if data.spec.preset is not None:
            names = list(frame)
        elif names is None:
            names = [
                n for n in dict.fromkeys(n for v in variables for n in v.columns) if n in frame
            ]
        factors = {n: as_factor(frame[n]) for n in names if _is_factor(frame[n], variables)}
        blocks, shares, placed = [], [], set()
        for name in sorted(factors, key=lambda name: -frame[name].nunique()):
            if name in placed:
                continue
            used, number = np.unique(factors[name].codes, return_inverse=True)
            levels = Distinct.of(number, len(used))
            columns = [
                other
                for other in names
                if other not in placed and constant_within(frame[other].factorize()[0], levels)
            ]
            placed.update(columns)
            block = {c: factors[c].series() if c in factors else frame[c] for c in columns}
            example = {c: values.array.take(levels.example) for c, values in block.items()}
            blocks.append(pd.DataFrame(example))
            shares.append(sum_by(number, weights) / weights.sum())
        summaries = {
            name: [np.average(frame[name], weights=weights), *frame[name].quantile([0.025, 0.975])]
            for name in names
            if name not in placed
        }
        covariates = pd.DataFrame(summaries, index=_SUMMARIES, dtype=float)
        return cls(tuple(blocks), tuple(shares), covariates)

    @property
    def columns(self) -> list[str]:
        """Every column of the grid."""
        return [*(name for block in self.blocks for name in block), *self.covariates]

    def levels(self, name: str) -> pd.Index | None:
        """Return the levels of a factor, or None for a numeric column."""
        if name not in self.columns:
            raise OptionError(unknown("predictor", name, self.columns))
        for block in self.blocks:
            if name in block and isinstance(block[name].dtype, pd.CategoricalDtype):
                return block[name].cat.remove_unused_categories().cat.categories
        return None

    def rows(self, at: Mapping[str, object], proportional: bool) -> tuple[pd.DataFrame, Floats]:
        """Return the grid and its rows' weights, with the levels and values that `at` asks for."""
        blocks = [
            (block, share if proportional else np.ones(len(block)))
            for block, share in zip(self.blocks, self.shares, strict=True)
        ]
        values: dict[str, object] = self.covariates.loc["mean"].to_dict()
        for name, wanted in at.items():
            levels = self.levels(name)
            if levels is None:
                values[name] = wanted
                blocks = [(block.drop(columns=name, errors="ignore"), w) for block, w in blocks]
            else:
                blocks = [_restricted(block, w, name, levels, wanted) for block, w in blocks]
        for name, wanted in values.items():
            numbers = _numbers(name, wanted)
            blocks.append((pd.DataFrame({name: numbers}), np.ones(len(numbers))))
        return _crossed(blocks)


def predictor_variables(recipe: Recipe, extension: Extension) -> dict[str, Variable]:
    """Return the variables of the formula, and of the discrimination, guessing and spread."""
    recipes = recipe, *extension.recipes.values()
    return {label: variable for own in recipes for label, variable in own.variables.items()}


def predictor_rows(data: ModelData) -> tuple[pd.DataFrame, Floats]:
    """Return the fitted rows and their weights; for `fit_irt`, one for each item in each group."""
    model, weights = data.spec.preset, row_weights(data)
    if model is None:
        return data.frame, weights
    weights = sum_by(data.design.types.index, weights, model.used.size)
    group, item = np.divmod(np.flatnonzero(weights), len(model.items))
    columns = {"item": pd.Categorical.from_codes(item, model.items.rename(None))}
    if len(model.group_by) == 1:
        columns[model.group_by[0]] = pd.Categorical.from_codes(group, model.groups.rename(None))
    elif model.group_by:
        parts = model.groups.str.split(":", n=len(model.group_by) - 1)
        columns |= {
            name: pd.Categorical(parts.str[k][group]) for k, name in enumerate(model.group_by)
        }
    return pd.DataFrame(columns), weights[weights > 0]


def row_weights(data: ModelData) -> Floats:
    """Return how many responses, with their sampling weights, each row of the frame stands for."""
    design = data.design
    persons = sum_by(data.observed.pattern, data.sampling.weights, len(design.person_labels))
    return persons[design.person]


def cells(rows: pd.DataFrame, names: Sequence[str]) -> tuple[pd.Index, Ints]:
    """Return the combinations of `names` in order, the last varying fastest, and each row's."""
    if not names:
        return pd.Index(["overall"]), np.zeros(len(rows), dtype=int)
    groups = rows.groupby(list(names), observed=True, sort=True)
    return groups.size().index, groups.ngroup().to_numpy()


def _is_factor(column: pd.Series, variables: Sequence[Variable]) -> bool:
    """Numbers are a factor if the formula makes them one or, as in emmeans, there are two."""
    if not pd.api.types.is_numeric_dtype(column):
        return True
    counts = [
        len(variable.levels)
        for variable in variables
        if variable.levels is not None and variable.columns == (column.name,)
    ]
    return column.nunique() in (2, *counts) or pd.api.types.is_bool_dtype(column)


def as_index(wanted: object) -> pd.Index:
    """Read one value of ``at=``, or several, without repeats."""
    return pd.Index(wanted if pd.api.types.is_list_like(wanted) else [wanted]).unique()


def _numbers(name: str, wanted: object) -> Floats:
    numbers = pd.to_numeric(as_index(wanted), errors="coerce").to_numpy(float)
    if not len(numbers) or not np.isfinite(numbers).all():
        raise OptionError(f"{name!r} is numeric, so at= takes finite numbers, not {wanted!r}.")
    return numbers


def _restricted(
    block: pd.DataFrame, weights: Floats, name: str, levels: pd.Index, wanted: object
) -> tuple[pd.DataFrame, Floats]:
    if name not in block:
        return block, weights
    given = as_index(wanted)
    places = positions(given, levels)
    if (places < 0).any():
        # A 0/1 covariate may also be held in between, such as at its mean.
        if block.shape[1] == 1 and len(levels) == 2 and pd.api.types.is_numeric_dtype(given):
            return pd.DataFrame({name: _numbers(name, wanted)}), np.ones(len(given))
        raise OptionError(unknown(f"level of {name}", given[places < 0][0], levels))
    kept = block[name].isin(levels[places]).to_numpy()
    if not kept.any():
        raise OptionError(f"No row of the data has {name} = {listing(given)} with the rest of at=.")
    return block[kept], weights[kept]


def _crossed(blocks: list[tuple[pd.DataFrame, Floats]]) -> tuple[pd.DataFrame, Floats]:
    sizes = [len(block) for block, _ in blocks]
    if prod(sizes) > MOST_ROWS:
        raise TooLargeError(
            f"The predictors' levels make {prod(sizes):,} combinations, and the limit is "
            f"{MOST_ROWS:,}. Hold some at fewer levels with at=."
        )
    columns, weights = {}, np.ones(prod(sizes))
    for (block, share), place in zip(blocks, np.indices(sizes), strict=True):
        weights *= share[place.ravel()]
        for name in block:
            column = block[name]
            # The formula may calculate on a factor's numbers.
            if isinstance(column.dtype, pd.CategoricalDtype):
                levels = column.cat.categories
                column = column.astype(levels.dtype) if levels.dtype.kind in "biuf" else column
            columns[name] = column.array.take(place.ravel())
    return pd.DataFrame(columns, index=pd.RangeIndex(len(weights))), weights
