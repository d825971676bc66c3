"""Pool a statistic over plausible values by Rubin's rules."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special

from eirm.arrays import Bools, Floats, Ints
from eirm.errors import DataError, OptionError, listing, unknown, warn
from eirm.inference.estimates import normal_quantile
from eirm.responses import Replicates, Responses, as_pandas
from eirm.responses.labels import text_index
from eirm.responses.sampling import SamplingColumns, SamplingDesign, checked_weights

#: Without replicate weights, clusters or persons are dealt into at most so many jackknife groups.
MOST_GROUPS = 100
ABILITY, WEIGHT = "ability", "weight"


def pool(
    statistic: Callable[[pd.DataFrame], ArrayLike],
    values: pd.DataFrame,
    data: object = None,
    *,
    person_weights: str | None = None,
    cluster: str | None = None,
    replicates: Replicates | None = None,
    alpha: float = 0.05,
) -> pd.DataFrame:
    """Compute a statistic on each plausible value, and combine the results by Rubin's rules.

    The variance is the mean sampling variance plus 1 + 1/M times the variance between the M
    plausible values. The sampling variance comes from `replicates`, and without them from a
    jackknife that drops one of up to 100 groups of clusters or persons at a time.

    Parameters
    ----------
    statistic : callable
        Takes a frame with a row for each person, and returns a number or a Series. The frame has
        the columns of `data`, one plausible value as ``ability`` (or a column for each dimension,
        by its name), and the weights to use as ``weight``. Rows of weight zero are not in it.
    values : DataFrame
        From ``plausible_values``, or any frame with a column for each plausible value.
    data : Responses or DataFrame, optional
        The persons' properties. A frame must have the persons' ids as its index, as `values` has.
    person_weights : str, optional
        The column of sampling weights. They keep their scale, so totals are population totals.
    cluster : str, optional
        The column, such as the school, within which persons may be dependent.
    replicates : Replicates, optional
        The survey's replicate weights.
    alpha : float
        Intervals cover ``1 - alpha``.

    Returns
    -------
    DataFrame
        A row for each statistic, with `estimate`, `se`, Barnard and Rubin's `df`, `pvalue`,
        `ci_low` and `ci_high`, and the two parts of the error, `se_sampling` and `se_imputation`.

    References
    ----------
    Rubin (1987), Multiple Imputation for Nonresponse in Surveys, chapter 3.
    Barnard and Rubin (1999), Biometrika.

    Examples
    --------
    >>> values = pd.DataFrame({"pv1": [0.0, 1, 2, 3], "pv2": [1.0, 1, 3, 3]})
    >>> pooled = pool(lambda d: np.average(d["ability"], weights=d["weight"]), values)
    >>> pooled[["estimate", "se_sampling", "se_imputation"]].round(3).to_numpy()
    array([[1.75 , 0.612, 0.433]])
    """
    normal_quantile(alpha)
    if not callable(statistic):
        raise OptionError("pool takes a function of a frame first, and then the plausible values.")
    draws, frame = _draws(values), _properties(data, values.index)
    columns = SamplingColumns(person_weights, cluster, replicates).among(frame.columns)
    kept = _usable(frame, values, columns)
    frame = frame[kept]
    design = SamplingDesign.simple(len(frame))
    design = design.with_columns(columns, {name: frame[name] for name in columns.names})
    weights: Floats = np.ones(len(frame))
    if person_weights is not None:
        weights = checked_weights(frame[person_weights], person_weights)
    # Eighty columns of weights would be copied for every call, and a statistic needs none of them.
    frame = frame.drop(columns=list(columns.replicates.columns) if columns.replicates else [])
    unit, multipliers, factor, df = _replication(design, weights)
    if person_weights is not None or replicates is not None:
        _check_weights_count(statistic, frame.assign(**draws[0][kept]), weights)
    results = [
        list(_under_each(statistic, frame.assign(**draw[kept]), weights, unit, multipliers))
        for draw in draws
    ]
    labels = results[0][0].index
    estimates = np.array([[_aligned(one, labels) for one in row] for row in results])
    sampling = factor * ((estimates[:, 1:] - estimates[:, :1]) ** 2).sum(axis=1).mean(axis=0)
    _check_replicates(estimates, labels)
    return _combined(estimates[:, 0], sampling, df, alpha).set_axis(labels)


def _draws(values: pd.DataFrame) -> list[pd.DataFrame]:
    """Split the plausible values into a frame for each draw, with a column for each dimension."""
    if not isinstance(values, pd.DataFrame):
        raise OptionError("The plausible values must be a DataFrame with a column for each draw.")
    if others := [name for name, dtype in values.dtypes.items() if dtype.kind not in "fiu"]:
        raise DataError(f"Plausible values are numbers, unlike those in {listing(others)}.")
    names = values.columns.get_level_values(0).unique()
    if len(names) < 2:
        raise DataError("Rubin's rules need at least two plausible values; 10 to 20 are usual.")
    if values.columns.nlevels == 1:
        return [values[name].to_frame(ABILITY) for name in names]
    return [values[name].rename(columns=str) for name in names]


def _properties(data: object, persons: pd.Index) -> pd.DataFrame:
    """Return the rows of `data` for these persons."""
    if data is None:
        return pd.DataFrame(index=persons)
    frame = data.person_properties if isinstance(data, Responses) else as_pandas(data)
    if frame.index.equals(persons):
        return frame
    # A Responses turns ids into text, and the frame that it came from may still have numbers.
    ids = text_index(frame.index)
    if not ids.is_unique:
        raise DataError("data must have one row for each person, with their ids as its index.")
    rows = ids.get_indexer(text_index(persons))
    if (rows < 0).any():
        raise DataError(
            f"The index of data lacks the persons {listing(persons[rows < 0])}. Make their ids "
            "its index, as with data.set_index('student'), or pass the Responses."
        )
    return frame.iloc[rows].set_axis(persons)


def _usable(frame: pd.DataFrame, values: pd.DataFrame, columns: SamplingColumns) -> Bools:
    """Mark the persons who have plausible values and a place in the design; count the others."""
    for name in columns.names:
        if name not in frame.columns:
            raise OptionError(f"In data: {unknown('column', name, frame.columns)}")
    kept = np.isfinite(values.to_numpy(float, na_value=np.nan)).all(axis=1)
    kept &= frame[columns.names].notna().to_numpy(bool).all(axis=1)
    if not kept.any():
        raise DataError("No person has plausible values and every column of the design.")
    if not kept.all():
        warn(f"Left out: {(~kept).sum():,} persons with no plausible value, weight or cluster.")
    if weights := columns.person_weights:
        kept &= checked_weights(frame[weights], weights) > 0
    return np.asarray(kept)


def _replication(design: SamplingDesign, weights: Floats) -> tuple[Ints, Floats, float, int]:
    """Return each person's unit, the multipliers (units, replicates), their factor and df."""
    if (replicates := design.replicates) is not None:
        return replicates.unit, replicates.multipliers, replicates.factor, replicates.df
    unit = np.arange(len(weights)) if design.clusters is None else design.clusters
    n_units = int(unit.max()) + 1
    groups = min(n_units, MOST_GROUPS)
    if groups < 2:
        raise DataError("A sampling error needs at least two persons.")
    # Dealing the units out in their own order could line the groups up with a sorted column.
    group = np.random.default_rng(0).permutation(n_units) % groups
    return group[unit], (1 - np.eye(groups)) * groups / (groups - 1), 1 - 1 / groups, groups - 1


def _check_weights_count(
    statistic: Callable[[pd.DataFrame], ArrayLike], frame: pd.DataFrame, weights: Floats
) -> None:
    """Refuse a statistic that ignores the weights: its replicates would not vary as they should."""
    other = weights * np.random.default_rng(0).lognormal(sigma=3, size=len(weights))
    first, second = (_as_series(statistic(frame.assign(**{WEIGHT: w}))) for w in (weights, other))
    if first.equals(second) and first.notna().any():
        raise OptionError(
            f"The statistic does not change with the column {WEIGHT!r}, which holds the sampling "
            "and replicate weights in turn. Use it, as in np.average(d.ability, weights=d.weight)."
        )


def _under_each(
    statistic: Callable[[pd.DataFrame], ArrayLike],
    frame: pd.DataFrame,
    weights: Floats,
    unit: Ints,
    multipliers: Floats,
) -> Iterator[pd.Series]:
    """Yield the statistic under the whole sample's weights, and then under each replicate's."""
    for multiplier in (np.ones(len(multipliers)), *multipliers.T):
        own = weights * multiplier[unit]
        rows = frame.assign(**{WEIGHT: own})
        result = statistic(rows if own.all() else rows[own > 0])
        yield _as_series(result)


def _as_series(result: object) -> pd.Series:
    try:
        if isinstance(result, pd.DataFrame):
            result = result.stack(future_stack=True)
        return pd.Series(result, index=["statistic"] if np.isscalar(result) else None, dtype=float)
    except (TypeError, ValueError) as error:
        raise OptionError(
            f"The statistic must return a number or a Series of them, not {type(result).__name__}."
        ) from error


def _aligned(result: pd.Series, labels: pd.Index) -> Floats:
    return (result if result.index.equals(labels) else result.reindex(labels)).to_numpy()


def _check_replicates(estimates: Floats, labels: pd.Index) -> None:
    """Warn of errors that cannot be had; `estimates` is (draws, 1 + replicates, statistics)."""
    lost = np.isfinite(estimates[:, 0]).all(axis=0) & ~np.isfinite(estimates).all(axis=(0, 1))
    if lost.any():
        warn(
            f"Some replicate has no value of {listing(labels[lost])}, so there is no standard "
            "error. This happens to a group that lies in one cluster."
        )


def _combined(estimates: Floats, sampling: Floats, complete_df: int, alpha: float) -> pd.DataFrame:
    """Apply Rubin's rules to `estimates` (draws, statistics) and their mean sampling variance."""
    draws, estimate = len(estimates), estimates.mean(axis=0)
    imputation = (1 + 1 / draws) * estimates.var(axis=0, ddof=1)
    se = np.sqrt(np.where(np.isfinite(sampling), sampling + imputation, np.nan))
    with np.errstate(divide="ignore", invalid="ignore"):
        share = imputation / se**2
        observed_df = (complete_df + 1) / (complete_df + 3) * complete_df * (1 - share)
        df = 1 / (share**2 / (draws - 1) + 1 / observed_df)
        pvalue = 2 * special.stdtr(df, -np.abs(estimate / se))
    margin = special.stdtrit(df, 1 - alpha / 2) * se
    return pd.DataFrame(
        {
            "estimate": estimate,
            "se": se,
            "df": df,
            "pvalue": pvalue,
            "ci_low": estimate - margin,
            "ci_high": estimate + margin,
            "se_sampling": np.sqrt(sampling),
            "se_imputation": np.sqrt(imputation),
        }
    )
