"""Bootstrap a fit: from responses drawn under the model, or from resampled clusters."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from eirm.arrays import Floats, Ints
from eirm.display import Section, Summarized, Summary
from eirm.errors import NotIdentifiedError, OptionError, check_choice
from eirm.estimation.fit import Fit, estimate
from eirm.formula import Design, Grouping
from eirm.immutable import protect_fields
from eirm.inference.estimates import normal_quantile
from eirm.model.data import ModelData
from eirm.model.observed import Long, Wide
from eirm.numerics.cells import from_cells
from eirm.numerics.codes import Codes, constant_within, distinct_rows, runs_of
from eirm.results import prediction
from eirm.results.extraction import fitted_model
from eirm.results.fitted import FittedModel
from eirm.results.row_predictors import ModelRows
from eirm.results.variance import variance_labels, variance_table
from eirm.simulation import Replications, replicate
from eirm.simulation.checks import Seed


@protect_fields
@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Summarized):
    """The result of ``bootstrap()``.

    Attributes
    ----------
    table
        For each fixed effect, SD and correlation, or each number of the statistic: the fit's
        `estimate`, the draws' SD `se`, and their percentiles `ci_low` and `ci_high`.
    draws
        A row for each replication that succeeded.
    replications
        Has the reason for each that failed.

    Examples
    --------
    >>> import eirm
    >>> model = eirm.fit("r2 ~ btype + (1|id)", eirm.datasets.verbal_aggression())
    >>> model.bootstrap(5, seed=1).draws.shape
    (5, 4)
    """

    method: str
    alpha: float
    table: pd.DataFrame
    draws: pd.DataFrame
    replications: Replications

    def conf_int(self) -> pd.DataFrame:
        """Return the intervals.

        Returns
        -------
        DataFrame
            `ci_low` and `ci_high`.

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype + (1|id)", eirm.datasets.verbal_aggression())
        >>> model.bootstrap(5, seed=1).conf_int().shape
        (4, 2)
        """
        return self.table[["ci_low", "ci_high"]]

    def summary(self) -> Summary:
        """Return the intervals and the failures.

        Returns
        -------
        Summary

        Examples
        --------
        >>> import eirm
        >>> model = eirm.fit("r2 ~ btype + (1|id)", eirm.datasets.verbal_aggression())
        >>> model.bootstrap(5, seed=1).summary().title
        'Parametric bootstrap'
        """
        intervals = Section(f"{100 * (1 - self.alpha):g}% percentile intervals", table=self.table)
        sections = (intervals, *self.replications.summary().sections)
        return Summary(f"{self.method.capitalize()} bootstrap", sections)


def bootstrap(
    model: FittedModel,
    fit: Fit,
    statistic: Callable[[Fit], object] | None,
    n: int,
    method: str | None,
    alpha: float,
    seed: Seed,
    n_jobs: int | None,
) -> Bootstrap:
    """Refit `n` times, and take the `statistic` of each fit, or else its parameters."""
    data, statistic = fit.data, statistic or _parameters
    if data.sampling.replicates is not None:
        raise OptionError(
            "The errors of this fit already come from its replicate weights, whose clusters a "
            "bootstrap cannot see. To bootstrap, fit with cluster= in place of replicates=."
        )
    sampled = data.sampling.is_complex
    method = method or ("cluster" if sampled else "parametric")
    check_choice("bootstrap method", method, ("parametric", "cluster"))
    normal_quantile(alpha)
    if sampled and method == "parametric":
        raise OptionError("The model does not describe weights or clusters. Use method='cluster'.")
    if not len(model.covariance):
        raise OptionError("The model has no parameter to bootstrap.")
    estimates = _as_series(statistic(fit))
    units = _units(data) if method == "cluster" else None
    refit = partial(_refit, model, data, units, statistic, estimates.index)
    runs = replicate(refit, n, seed=seed, n_jobs=n_jobs)
    if len(runs.values) < 2:
        raise NotIdentifiedError(f"The bootstrap needs two fits that succeed.\n{runs!r}")
    draws = pd.DataFrame(np.array(runs.values), columns=estimates.index)
    ends = np.quantile(draws, [alpha / 2, 1 - alpha / 2], axis=0, method="inverted_cdf")
    se = draws.replace([np.inf, -np.inf], np.nan).std(skipna=False)
    table = pd.DataFrame({"estimate": estimates, "se": se, "ci_low": ends[0], "ci_high": ends[1]})
    table.loc[~np.isfinite(estimates), ["se", "ci_low", "ci_high"]] = np.nan
    return Bootstrap(method, alpha, table, draws, runs)


def _parameters(fit: Fit) -> pd.Series:
    table = variance_table(fitted_model(fit), 0.05)
    fixed = fit.estimates.table()["estimate"]
    return pd.Series([*fixed, *table["sdcor"]], [*fixed.index, *variance_labels(table)])


def _as_series(value: object) -> pd.Series:
    if isinstance(value, int | float | np.number):
        value = {"statistic": value}
    try:
        series = pd.Series(value, dtype=float)
    except (TypeError, ValueError):
        series = pd.Series(dtype=float)
    if series.empty or not series.index.is_unique:
        raise OptionError(
            "statistic= must return a number, or several as a list, a mapping or a Series with "
            f"distinct labels, not this {type(value).__name__}."
        )
    return series


def _refit(
    model: FittedModel,
    data: ModelData,
    units: Ints | None,
    statistic: Callable[[Fit], object],
    labels: pd.Index,
    rng: np.random.Generator,
) -> Floats:
    data = _redrawn(model, data, rng) if units is None else _resampled(data, units, rng)
    again = estimate(data, model.record.nagq)
    if not again.record.converged:
        raise NotIdentifiedError("the fit did not converge")
    if not np.array_equal(again.estimates.aliased, model.estimates.aliased):
        raise NotIdentifiedError("the sample lacks the rows for some coefficient")
    values = _as_series(statistic(again))
    if not values.index.equals(labels):
        raise NotIdentifiedError("the statistic has other labels than in the fit")
    return values.to_numpy()


def _redrawn(model: FittedModel, data: ModelData, rng: np.random.Generator) -> ModelData:
    rows, observed = ModelRows(model, data), data.observed
    response = next(prediction.draws(rows, rng))
    if isinstance(observed, Long):
        return replace(data, observed=replace(observed, response=response))
    kind = np.promote_types(observed.scores.dtype, np.min_scalar_type(-response.max() - 1))
    person, item = (observed.scores >= 0).nonzero()  # as the rows go
    scores = from_cells(person, item, response.astype(kind), -1, observed.scores.shape)
    return replace(data, observed=replace(observed, scores=scores))


def _units(data: ModelData) -> Ints:
    """Return (persons,) what is resampled: the cluster, else the widest factor above persons."""
    if data.sampling.clusters is not None:
        return data.sampling.clusters
    design = data.design
    if len(design.groupings) < 2:
        return np.arange(data.observed.n_persons)
    persons = design.distinct_persons
    above = [g for g in design.groupings if constant_within(g.index, persons)]
    widest = min(above, key=lambda grouping: len(grouping.levels), default=None)
    return (design.person if widest is None else widest.index)[persons.example]


def _resampled(data: ModelData, units: Ints, rng: np.random.Generator) -> ModelData:
    """Draw units with replacement. Each copy has levels of its own for the factors within it."""
    sizes, observed = np.bincount(units), data.observed
    members, copy = runs_of(sizes, rng.integers(len(sizes), size=len(sizes)))
    persons = np.argsort(units, kind="stable")[members]
    if isinstance(observed, Wide):
        observed = replace(
            observed,
            pattern=observed.pattern[persons],
            scores=observed.scores.take(persons, axis=0),
        )
    else:
        observed, rows = _copies(observed, persons, units, copy)
        other = data.person
        if other is not None and len(other.codes):
            other = replace(other, codes=other.codes[rows])
        data = replace(data, frame=data.frame.iloc[rows], person=other)
    sampling = replace(data.sampling.select(persons), clusters=None)
    return replace(data, observed=observed, sampling=sampling)


def _copies(long: Long, persons: Ints, units: Ints, copy: Ints) -> tuple[Long, Ints]:
    """Return the rows of some persons, and which of the given rows each is."""
    design: Design = long.design
    places, person = runs_of(np.bincount(design.person), persons)
    rows = np.argsort(design.person, kind="stable")[places]

    def copied(grouping: Grouping) -> Grouping:
        if grouping.level_for_each_step:
            return replace(grouping, index=grouping.index[rows])
        digits = [Codes(grouping.index[rows], len(grouping.levels))]
        if grouping.lies_within(units[design.person]):
            digits.insert(0, Codes(copy[person], len(copy)))
        index, example = distinct_rows(digits, len(rows))
        return replace(grouping, index=index, levels=pd.RangeIndex(len(example)))

    resampled = replace(
        design,
        types=replace(design.types, index=design.types.index[rows]),
        persons=replace(design.persons, index=design.persons.index[persons]),
        person=person,
        person_labels=pd.RangeIndex(len(persons)),
        groupings=tuple(map(copied, design.groupings)),
    )
    trials = None if long.trials is None else long.trials[rows]
    return replace(long, design=resampled, response=long.response[rows], trials=trials), rows
