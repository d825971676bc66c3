"""`difficulty_dif`: does DIF follow item difficulty, beyond what guessing gives?"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from eirm.arrays import Floats
from eirm.differential.difficulty.null_exams import DIFFICULTIES, Measures, without_dif
from eirm.differential.difficulty.trend import (
    fit_lines,
    fit_ranks,
    null_range,
    null_trend,
    observed_trend,
    verdict,
)
from eirm.differential.results.result import DIFResult
from eirm.differential.study import as_list
from eirm.display import Section, Summarized, Summary
from eirm.errors import OptionError, check_choice, listing, warn
from eirm.immutable import protect_fields
from eirm.irt.options import read_model
from eirm.simulation.checks import Seed, count, generator

ALL_ITEMS = "all"
_KEYS = ["form", "method", "focal", "measure"]
_BAND_POINTS = 25


@protect_fields
@dataclass(frozen=True, eq=False, repr=False)
class DifficultyDIF(Summarized):
    """The relation of DIF to difficulty. Each table starts with form, method, focal and measure.

    Attributes
    ----------
    table
        A row for all items and for each `item_type`: `r` and `slope` with their limits, `intercept`
        and the `pvalue` of no relation; Spearman's `rank_r` and `rank_pvalue`; the mean and range
        of r and the slope in exams without DIF (`null_r`, `null_slope`) and the slope's
        `null_pvalue` among them; `excess_slope`, `excess_pvalue` and `excess_rank_pvalue` for DIF
        less its mean there; and, in words, a `verdict` and the `direction` of a relation that is
        significant by ranks as well.
    items
        A row per item: `difficulty`, `dif`, and the `null_mean`, `null_low` and `null_high` of DIF.
    band
        For all items and each `item_type`, points along `difficulty`: the `fitted` line, and the
        `null_mean`, `null_low` and `null_high` of the lines in exams without DIF.
    difficulty
        What difficulty is, in words.

    Examples
    --------
    >>> import eirm
    >>> exam = eirm.simulate(2000, 10, dif={"item03": -1.0}, seed=1)
    >>> result = eirm.dif(exam, "group", reference="reference", method="mh")
    >>> relation = eirm.difficulty_dif(result, replications=0)
    >>> relation.table["n_items"].tolist()
    [10]
    """

    table: pd.DataFrame
    items: pd.DataFrame
    band: pd.DataFrame
    difficulty: str
    notes: tuple[str, ...]

    def summary(self) -> Summary:
        """Give the correlations beside their range without DIF, and the verdicts.

        Returns
        -------
        Summary

        Examples
        --------
        >>> import eirm
        >>> exam = eirm.simulate(2000, 10, dif={"item03": -1.0}, seed=1)
        >>> result = eirm.dif(exam, "group", reference="reference", method="mh")
        >>> relation = eirm.difficulty_dif(result, replications=0)
        >>> relation.summary().title
        'DIF and item difficulty'
        """
        table = self.table
        keys = [key for key in [*_KEYS, "item_type"] if key == "focal" or table[key].nunique() > 1]
        table = table.set_index(keys)
        numbers = ["n_items", "r", "r_low", "r_high", "slope", "pvalue", "rank_r"]
        numbers += ["null_r_low", "null_r_high", "null_slope", "null_pvalue"]
        lines = (f"Difficulty is {self.difficulty}, in all groups together.", *self.notes)
        sections = (
            Section(lines=lines, table=table[numbers].dropna(axis=1, how="all")),
            Section("In words", table=table[["direction", "verdict"]]),
        )
        return Summary("DIF and item difficulty", sections)


def difficulty_dif(
    results: DIFResult | Mapping[Hashable, DIFResult] | Sequence[DIFResult],
    *,
    by: str | None = None,
    difficulty: str = "logit",
    measure: str | Sequence[str] = "estimate",
    null_model: str = "3pl",
    replications: int = 200,
    seed: Seed = None,
    n_jobs: int | None = None,
    progress: bool = True,
) -> DifficultyDIF:
    """Relate DIF to item difficulty, and compare the relation with that in exams without DIF.

    When groups differ in ability and items can be guessed, most methods find that harder items
    favour the weaker group even though no item has DIF. So a 3PL model without DIF is fitted to
    the same persons, and the whole analysis is repeated on exams drawn from it.

    Parameters
    ----------
    results
        A result of `eirm.dif` by any methods, or several by test form.
    by
        An item property, such as the item type, within which to relate them as well.
    difficulty : {"logit", "proportion", "delta", "1pl", "2pl", "3pl"}
        The log odds of a wrong answer, the proportion right, the ETS delta or a model's b. An
        equated delta is linear in delta, so it has the same correlations and tests.
    measure
        The columns of the DIF table to relate, such as ``["delta_a", "delta_b", "delta_c"]``.
    null_model
        The model that the exams without DIF come from.
    replications
        How many such exams; 0 for none. Each costs as much as the call of `eirm.dif` did.
    seed : int or numpy.random.Generator, optional
        The source of the simulated exams.
    n_jobs : int, optional
        The number of worker processes, as in `eirm.simulation.replicate`.
    progress : bool
        Show a progress bar in a terminal or a notebook.

    Returns
    -------
    DifficultyDIF

    References
    ----------
    Santelices and Wilson (2012), Educational and Psychological Measurement.

    Examples
    --------
    >>> import eirm
    >>> exam = eirm.simulate(4000, 30, guessing=0.2, gap=-1.0, seed=1)
    >>> result = eirm.dif(exam, "group", reference="reference", method="mh", anchor="all")
    >>> eirm.difficulty_dif(result, replications=50, seed=1).table.loc[0, "verdict"]
    'as in exams without DIF'
    """
    forms = _read_forms(results)
    check_choice("difficulty", difficulty, DIFFICULTIES)
    measures, null_model = Measures(difficulty, as_list(measure)), read_model(null_model)
    check_choice("null model", null_model, ("1pl", "2pl", "3pl"))
    replications, rng = count("replications", replications, least=0), generator(seed)
    for result in forms.values():
        _check(result, measures, replications)
    types = {form: _item_types(result, by) for form, result in forms.items()}
    parts: list[tuple[pd.DataFrame, ...]] = []
    notes = []
    if replications:
        notes.append(
            f"Without DIF: {replications} exams from a {null_model.upper()} fit to the same groups."
        )
    for form, result in forms.items():
        null, problem = without_dif(
            result, measures, null_model, replications, rng, n_jobs, progress
        )
        if problem:
            notes.append(f"Form {form}: {problem}" if len(forms) > 1 else problem)
            warn(notes[-1])
        parts += _relations(form, result, measures, null, types[form])
    table, items, band = (
        pd.concat(frames, ignore_index=True) for frames in zip(*parts, strict=True)
    )
    return DifficultyDIF(table, items, band, DIFFICULTIES[difficulty], tuple(notes))


def _read_forms(results: object) -> dict[Hashable, DIFResult]:
    if isinstance(results, Mapping):
        forms = dict(results)
    elif isinstance(results, list | tuple):
        forms = dict(enumerate(results, start=1))
    else:
        forms = {1: results}
    if not forms or not all(isinstance(r, DIFResult) and r.kind == "item" for r in forms.values()):
        raise OptionError(
            "Give a result of eirm.dif, or a mapping from test forms to such results."
        )
    return forms


def _check(result: DIFResult, measures: Measures, replications: int) -> None:
    result.study.require_groups("difficulty_dif")
    numeric = result.table.select_dtypes("number").drop(columns="focal", errors="ignore")
    if not measures.columns:
        raise OptionError(f"measure= names no column. Choose from {listing(numeric)}.")
    for column in measures.columns:
        check_choice("measure", column, numeric)
    if replications and 2 / (replications + 1) >= result.study.alpha:
        raise OptionError(
            f"{replications} replications cannot give a p-value below {result.study.alpha:g}. "
            f"Ask for at least {int(2 / result.study.alpha)}, or 0 for no band."
        )


def _item_types(result: DIFResult, by: str | None) -> dict[str, list[str]]:
    types = {} if by is None else result.study.responses.bundles(by)
    if ALL_ITEMS in types:
        raise OptionError(
            f"{listing([by])} has a value {ALL_ITEMS!r}, the overall row's name. Rename it."
        )
    return types


def _relations(
    form: Hashable, result: DIFResult, measures: Measures, null: Floats, types: dict[str, list[str]]
) -> Iterator[tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]]:
    """Give the three tables' rows for each method, focal group and measure of one form."""
    observed, alpha = measures.read(result), result.study.alpha
    type_of = {item: name for name, items in types.items() for item in items}
    for (method, focal), part in result.table.groupby(["method", "focal"], sort=False):
        rows = part.index.to_numpy()
        for k, measure in enumerate(measures.columns, start=1):
            keys = dict(zip(_KEYS, (form, method, focal, measure), strict=True))
            x, y, null_x, null_y = (
                observed[0, rows],
                observed[k, rows],
                null[:, 0, rows],
                null[:, k, rows],
            )
            items = pd.DataFrame(
                keys
                | {
                    "item": part["item"],
                    "item_type": part["item"].map(type_of),
                    "difficulty": x,
                    "dif": y,
                }
                | _null_columns(null_y, alpha)
            )
            trends, bands = [], []
            for name, members in ({ALL_ITEMS: part["item"]} | types).items():
                chosen = part["item"].isin(members).to_numpy() & np.isfinite(x) & np.isfinite(y)
                trend, band = _relate(items[chosen], null_x[:, chosen], null_y[:, chosen], alpha)
                direction = _direction(trend["slope"], measures, measure, focal, result.reference)
                shown = direction if max(trend["pvalue"], trend["rank_pvalue"]) < alpha else None
                words = {"direction": shown, "verdict": verdict(trend, alpha)}
                trends.append(keys | {"item_type": name} | trend | words)
                bands.append(pd.DataFrame(keys | {"item_type": name} | band))
            yield pd.DataFrame(trends), items, pd.concat(bands)


def _relate(
    items: pd.DataFrame, null_x: Floats, null_y: Floats, alpha: float
) -> tuple[dict[str, float], dict[str, Floats]]:
    x, y, expected = items[["difficulty", "dif", "null_mean"]].to_numpy().T
    line, null = fit_lines(x, y), fit_lines(null_x, null_y)
    trend = observed_trend(line, fit_ranks(x, y), alpha)
    trend |= null_trend(line, null, fit_lines(x, y - expected), fit_ranks(x, y - expected), alpha)
    points = np.linspace(x.min(), x.max(), _BAND_POINTS) if np.isfinite(line.slope) else np.zeros(0)
    band = {"difficulty": points, "fitted": line.intercept + line.slope * points}
    return trend, band | _null_columns(
        null.intercept[:, None] + null.slope[:, None] * points, alpha
    )


def _null_columns(values: Floats, alpha: float) -> dict[str, Floats]:
    return dict(zip(("null_mean", "null_low", "null_high"), null_range(values, alpha), strict=True))


def _direction(
    slope: float, measures: Measures, measure: str, focal: Hashable, reference: Hashable
) -> str:
    rises = (slope > 0) != (measures.difficulty == "proportion")
    if measure != "estimate":
        return f"{measure} is {'higher' if rises else 'lower'} in harder items"
    harder, easier = (focal, reference) if rises else (reference, focal)
    return f"harder items favour {harder}, easier {easier}"
