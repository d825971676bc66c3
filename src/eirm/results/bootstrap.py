"""Bootstrap a fit: from responses drawn under the model, or from resampled clusters."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from eirm.arrays import Floats, Ints
from eirm.display import Section, Summarized, Summary
from eirm.errors import NotIdentifiedError, OptionError, check_choice
from eirm.estimation.fit import estimate
from eirm.formula import Design, Grouping
from eirm.inference.estimates import normal_quantile
from eirm.model.data import ModelData
from eirm.model.observed import Long, Wide, runs_of
from eirm.numerics.codes import Codes, Distinct, constant_within, distinct_rows
from eirm.results import prediction
from eirm.results.extraction import fitted_model
from eirm.results.fitted import FittedModel
from eirm.results.variance import variance_table
from eirm.simulation import Replications, replicate
from eirm.simulation.checks import Seed


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Summarized):
    """The result of ``bootstrap()``.

    Attributes
    ----------
    table
        For each fixed effect, SD and correlation: the fit's `estimate`, the draws' SD `se`, and
        their percentiles `ci_low` and `ci_high`.
    draws
        A row for each replication that succeeded.
    replications
        Has the reason for each that failed.
    """

    method: str
    alpha: float
    table: pd.DataFrame
    draws: pd.DataFrame
    replications: Replications

    def conf_int(self) -> pd.DataFrame:
        """Return the intervals."""
        return self.table[["ci_low", "ci_high"]]

    def summary(self) -> Summary:
        """Return the intervals and the failures."""
        intervals = Section(f"{100 * (1 - self.alpha):g}% percentile intervals", table=self.table)
        sections = (intervals, *self.replications.summary().sections)
        return Summary(f"{self.method.capitalize()} bootstrap", sections)


def bootstrap(
    model: FittedModel,
    data: ModelData,
    n: int,
    method: str | None,
    alpha: float,
    seed: Seed,
    n_jobs: int | None,
) -> Bootstrap:
    """Refit `n` times."""
    sampled = data.sampling.is_complex
    method = method or ("cluster" if sampled else "parametric")
    check_choice("bootstrap method", method, ("parametric", "cluster"))
    normal_quantile(alpha)
    if sampled and method == "parametric":
        raise OptionError("The model does not describe weights or clusters. Use method='cluster'.")
    if not len(model.covariance):
        raise OptionError("The model has no parameter to bootstrap.")
    units = _units(data) if method == "cluster" else None
    runs = replicate(partial(_refit, model, data, units), n, seed=seed, n_jobs=n_jobs)
    if len(runs.values) < 2:
        raise NotIdentifiedError(f"The bootstrap needs two fits that succeed.\n{runs!r}")
    estimates = _parameters(model)
    draws = pd.DataFrame(np.array(runs.values), columns=estimates.index)
    ends = np.quantile(draws, [alpha / 2, 1 - alpha / 2], axis=0, method="inverted_cdf")
    se = draws.replace([np.inf, -np.inf], np.nan).std(skipna=False)
    table = pd.DataFrame({"estimate": estimates, "se": se, "ci_low": ends[0], "ci_high": ends[1]})
    table.loc[~np.isfinite(estimates), ["se", "ci_low", "ci_high"]] = np.nan
    return Bootstrap(method, alpha, table, draws, runs)


def _parameters(model: FittedModel) -> pd.Series:
    table = variance_table(model, 0.05)
    names = [
        f"sd({first}|{name})" if pd.isna(second) else f"cor({first}, {second}|{name})"
        for name, first, second in zip(table["grp"], table["var1"], table["var2"], strict=True)
    ]
    fixed = model.estimates.table()["estimate"]
    return pd.Series([*fixed, *table["sdcor"]], [*fixed.index, *names])


def _refit(
    model: FittedModel, data: ModelData, units: Ints | None, rng: np.random.Generator
) -> Floats:
    data = _redrawn(model, data, rng) if units is None else _resampled(data, units, rng)
    integration = model.record.integration
    again = estimate(data, None if integration.automatic else integration.nodes)
    if not again.record.converged:
        raise NotIdentifiedError("the fit did not converge")
    if not np.array_equal(again.estimates.aliased, model.estimates.aliased):
        raise NotIdentifiedError("the sample lacks the rows for some coefficient")
    return _parameters(fitted_model(again)).to_numpy()


def _redrawn(model: FittedModel, data: ModelData, rng: np.random.Generator) -> ModelData:
    rows = data.observed.long()
    response = prediction.draw(model, rows, prediction.fixed_predictor(model, rows.design), rng)
    return replace(data, observed=replace(rows, response=response))


def _units(data: ModelData) -> Ints:
    """Return (persons,) what is resampled: the cluster, else the widest factor above persons."""
    if data.sampling.clusters is not None:
        return data.sampling.clusters
    design = data.design
    if len(design.groupings) < 2:
        return np.arange(data.observed.n_persons)
    persons = Distinct.of(design.person, data.observed.n_persons)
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
            observed, pattern=observed.pattern[persons], scores=observed.scores[persons]
        )
    else:
        observed = _copies(observed, persons, units, copy)
    sampling = replace(data.sampling.select(persons), clusters=None)
    return replace(data, observed=observed, sampling=sampling)


def _copies(long: Long, persons: Ints, units: Ints, copy: Ints) -> Long:
    design: Design = long.design
    places, person = runs_of(np.bincount(design.person), persons)
    rows = np.argsort(design.person, kind="stable")[places]

    def copied(grouping: Grouping) -> Grouping:
        levels = Distinct.of(grouping.index, len(grouping.levels))
        digits = [Codes(grouping.index[rows], len(grouping.levels))]
        if constant_within(units[design.person], levels):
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
    return replace(long, design=resampled, response=long.response[rows], trials=trials)
