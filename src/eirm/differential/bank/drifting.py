"""`drift`, and its result."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from eirm.arrays import Bools
from eirm.differential.bank.method import AgainstBank, BankStudy
from eirm.differential.driver import read_anchor
from eirm.differential.interface import OK, Studied
from eirm.differential.plan import Plan
from eirm.differential.results.table import build_table
from eirm.differential.study import item_mask
from eirm.display import Section, Summarized, Summary
from eirm.errors import DataError, OptionError, TooLargeError, explaining_lack_of_memory, listing
from eirm.immutable import protect_fields
from eirm.inference.estimates import normal_quantile
from eirm.irt.loading import load
from eirm.numerics.structured.blocks import MOST_DENSE
from eirm.responses import Replicates, Responses, require_responses
from eirm.responses.sampling import SamplingColumns, sample_persons
from eirm.results.fitted import FittedModel
from eirm.results.result import GLMMResult
from eirm.results.scoring.form import some_cells
from eirm.results.scoring.items import ItemCells, easiness_sensitivity
from eirm.writing import Destination

#: An item with a smaller slope has no location to speak of.
_FLAT_SLOPE = 0.01


@protect_fields
@dataclass(frozen=True, eq=False, repr=False)
class DriftResult(Summarized):
    """The result of `drift`.

    Attributes
    ----------
    table : pandas.DataFrame
        A row for each item. The ``estimate`` is in logits, and positive where the item has become
        easier. ``difficulty_change`` is the same move in b. Where a number is missing, ``status``
        says why.
    anchor : list of str
        The items that link the new persons to the bank's scale.
    ability : pandas.Series
        The new persons' ``mean`` ability on that scale, its error ``mean_se``, and their ``sd``.
    doubts : list of str
        Reasons to distrust the anchor; empty if there are none.
    n_persons : int
        The number of new persons who count.
    left_out : dict
        How many others there were, by reason.

    Examples
    --------
    >>> import eirm
    >>> bank = eirm.fit_irt(eirm.simulate(1000, 10, easiness=0, seed=1), "1pl")
    >>> eirm.drift(bank, eirm.simulate(1000, 10, easiness=0, seed=2)).flagged
    []
    """

    table: pd.DataFrame
    anchor: list[str]
    ability: pd.Series
    doubts: list[str]
    n_persons: int
    left_out: dict[str, int]

    @property
    def flagged(self) -> list[str]:
        """The items that are graded B or C."""
        table = self.table
        return list(table["item"][table["grade"].isin(["B", "C"])])

    def summary(self) -> Summary:
        """Lay out the result.

        Returns
        -------
        Summary

        Examples
        --------
        >>> import eirm
        >>> exam = eirm.simulate(300, 6, seed=1)
        >>> eirm.drift(eirm.fit_irt(exam, "1pl"), exam).summary().title
        'Item drift from the bank'
        """
        table, ability = self.table.set_index("item"), self.ability
        lines = [
            f"{self.n_persons:,} persons. On the bank's scale their mean ability is "
            f"{ability['mean']:.3f} (SE {ability['mean_se']:.3f}), with SD {ability['sd']:.3f}.",
            *(f"Left out: {n:,} persons with {why}." for why, n in self.left_out.items()),
            f"Anchor: {len(self.anchor)} items. Flagged: {listing(self.flagged) or 'none'}.",
            "Estimates are in logits, positive where an item has become easier.",
            *(f"The anchor is in doubt. {doubt}" for doubt in self.doubts),
        ]
        columns = ["estimate", "se", "pvalue", "pvalue_adj", "grade", "moved"]
        columns += [] if (table["status"] == OK).all() else ["status"]
        section = Section(lines=tuple(lines), table=table[columns])
        return Summary("Item drift from the bank", (section,))


@explaining_lack_of_memory()
def drift(
    bank: GLMMResult | Destination,
    responses: Responses,
    *,
    anchor: str | Iterable[str] = "auto",
    at: Mapping[str, object] | None = None,
    adjust: str = "bh",
    alpha: float = 0.05,
    person_weights: str | None = None,
    cluster: str | None = None,
    replicates: Replicates | None = None,
) -> DriftResult:
    """Find the items that have become easier or harder since a bank was calibrated.

    Each item keeps the bank's slope, guessing and spacing of steps, and may move along the ability
    scale. The new persons have their own mean and SD. The errors count the bank's own, and the
    responses behind the bank are not needed. Grades are those of `dif`.

    Parameters
    ----------
    bank : result or path
        A model from `fit` or `fit_irt` with one ability, or its saved file.
    responses : Responses
        The new responses. Items that the bank lacks are listed and not used.
    anchor : "auto", "all" or list of str
        The items taken not to have moved. ``"auto"`` searches for them, as in `dif`.
    at : mapping, optional
        The group or facet level whose curves to take, if the bank's items differ by one.
    adjust : {"bh", "holm", "bonferroni", "none"}
        The adjustment of p-values.
    alpha : float
        The level of the tests inside grades. Intervals cover ``1 - alpha``.
    person_weights : str, optional
        The person property that holds sampling weights.
    cluster : str, optional
        The person property, such as the school, by which errors are clustered.
    replicates : Replicates, optional
        A survey's replicate weights, from which the new responses' errors then come.

    Returns
    -------
    DriftResult

    References
    ----------
    Gong, G. and Samaniego, F. J. (1981). The Annals of Statistics, 9, 861-869.

    Examples
    --------
    >>> import eirm
    >>> bank = eirm.fit_irt(eirm.simulate(1000, 6, easiness=0, seed=1), "1pl")
    >>> later = eirm.simulate(1000, 6, easiness=[0.3, 0.3, 1.3, 0.3, 0.3, 0.3], seed=2)
    >>> eirm.drift(bank, later).flagged
    ['item3']
    """
    require_responses(responses)
    normal_quantile(alpha)
    bank = bank if isinstance(bank, GLMMResult) else load(bank)
    model, (cells, (mean_ability, _)) = bank.fitted, bank.form(at)
    _check_bank(model)
    if model.spec.preset is None:
        cells = replace(cells, of_easiness=easiness_sensitivity(cells, bank.item_grid))
    place = cells.labels["item"].levels.map(str).get_indexer(responses.items)
    status = np.select(
        [place < 0, ~_is_calibrated(model, cells)[place], responses.stored_scores.max(axis=0) < 0],
        ["not in the bank", "has no finite values in the bank", "not administered"],
        OK,
    )
    used = status == OK
    if used.sum() < 2:
        raise DataError(
            f"Drift needs at least two items that the bank has values for. The bank has "
            f"{listing(cells.labels['item'].levels)}, and the responses {listing(responses.items)}."
        )
    if used.sum() > MOST_DENSE:
        raise TooLargeError(
            f"Drift on {used.sum():,} items is past the limit of {MOST_DENSE:,}. Test a part of "
            "them at a time, with responses.select(items=...)."
        )
    study = _study(
        responses.select(items=used).with_coding(model.coding),
        SamplingColumns(person_weights, cluster, replicates),
        alpha,
    )
    if isinstance(anchor, str) and anchor in ("auto", "all"):
        mask = read_anchor(study, anchor)
    else:
        mask = item_mask(responses, anchor, "anchor")[used]
    method = AgainstBank(model, some_cells(cells, place[used]), mean_ability)
    plan = Plan({method.name: method}, mask, None, adjust)
    outcome = plan.run(study, Studied.every_item(study.responses.items))
    run = outcome.runs[method.name]
    table = build_table(outcome).drop(columns=["method", "focal"]).set_index("item")
    table["favors"] = table["favors"].map({"new": "easier", "bank": "harder"})
    table = table.rename(columns={"favors": "moved"}).reindex(responses.items.rename("item"))
    table.loc[~used, "status"] = status[~used]
    return DriftResult(
        table=table.reset_index(),
        anchor=study.responses.items[run.anchor[0]].tolist(),
        ability=run.findings.model,
        doubts=list(run.findings.doubts),
        n_persons=study.responses.n_persons,
        left_out=study.left_out,
    )


def _check_bank(model: FittedModel) -> None:
    recipe = model.recipe
    columns = *recipe.predictor_columns, *recipe.grouping_columns
    if model.spec.preset is None and model.roles.item not in columns:
        raise OptionError(
            "The bank's items have no difficulty of their own, so what the model leaves "
            "unexplained would pass for drift. Fit the bank with '0 + item' or (1|item)."
        )
    if not model.record.converged:
        raise OptionError("The bank's fit did not converge, so its values have no errors.")


def _is_calibrated(model: FittedModel, cells: ItemCells) -> Bools:
    """Mark the items whose curve is finite, and neither flat nor a step."""
    finite = (np.isfinite(cells.easiness) | ~cells.present).all(axis=0)
    diverges = (cells.of_slope @ model.estimates.directions).any(axis=1)
    if (at_bound := model.estimates.at_bound) is not None:
        diverges |= abs(cells.of_slope) @ at_bound > 0
    return np.asarray(finite & ~diverges & (np.abs(cells.slope) > _FLAT_SLOPE))


def _study(responses: Responses, columns: SamplingColumns, alpha: float) -> BankStudy:
    responses, design = sample_persons(responses, columns)
    if (silent := responses.stored_scores.max(axis=1) < 0).any():
        left_out = {**design.left_out, "no response to the bank's items": int(silent.sum())}
        design = replace(design.select(~silent), left_out=left_out)
        responses = responses.select(persons=~silent)
    design = replace(design, group=design.group + 1, groups=pd.Index(["bank", "new"]))
    return BankStudy(responses, design, alpha)
