"""The checks on the test, each with a finding in plain words."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from eirm.diagnostics import item_analysis, item_fit
from eirm.diagnostics.classical import ItemAnalysis
from eirm.differential import DIFResult
from eirm.errors import EirmError, NotIdentifiedError
from eirm.factor import cfa, scree
from eirm.factor.eigenvalues import Scree
from eirm.reporting.privacy import GROUP, Sample
from eirm.reporting.wording import counted, joined

MET, LOOK, NOT_MADE = "Yes", "Needs a look", "Not checked"
_ALPHA, _CFI, _RMSEA, _ITEM_RMSEA = 0.70, 0.90, 0.06, 0.08
_NOT_REACHED = 0.05
_FIRST_TO_SECOND = 3
_REPLICATIONS = 30

Finding = tuple[bool, str]


class Check(NamedTuple):
    """A question about the test, its answer in a word or two, and the evidence."""

    question: str
    answer: str
    finding: str


@dataclass(frozen=True, eq=False)
class Checks:
    """The checks, with the results that tables and plots draw on."""

    rows: list[Check]
    classical: ItemAnalysis
    eigenvalues: Scree | None


def check_test(sample: Sample, dif: DIFResult) -> Checks:
    """Make every check. One that these data do not allow gives its reason instead."""
    responses = sample.responses
    classical = item_analysis(responses, GROUP, reference=sample.groups[0])
    eigenvalues = attempt(lambda: scree(responses, replications=_REPLICATIONS))
    makers: dict[str, Callable[[], Finding]] = {
        "Are the scores reliable?": lambda: _reliability(classical),
        "Does every item work?": lambda: _items(classical),
        "Did candidates finish?": lambda: _finishing(classical),
        "Does one ability explain the answers?": lambda: _one_factor(cfa(responses)),
        "Does one ability dominate?": lambda: _dominance(eigenvalues),
        "Do the items follow the explanatory model?": lambda: _fit(dif),
    }
    rows = []
    for question, make in makers.items():
        found = attempt(make)
        if isinstance(found, EirmError):
            rows.append(Check(question, NOT_MADE, str(found)))
        else:
            rows.append(Check(question, MET if found[0] else LOOK, found[1]))
    return Checks(rows, classical, eigenvalues if isinstance(eigenvalues, Scree) else None)


def attempt(work: Callable[[], Any]) -> Any:
    """Return the result of `work`, or the error with which it refused."""
    try:
        return work()
    except EirmError as error:
        return error


def _reliability(classical: ItemAnalysis) -> Finding:
    alpha = classical.table["alpha"].iloc[1:]
    if alpha.isna().any():
        raise NotIdentifiedError(f"The scores of {joined(alpha.index[alpha.isna()])} do not vary.")
    values = joined([f"{value:.2f} for {group}" for group, value in alpha.items()])
    return bool(alpha.min() >= _ALPHA), (
        f"Reliability (alpha) is {values}. Below {_ALPHA:.2f}, candidates are matched on ability "
        "only roughly, and false flags are more likely."
    )


def _items(classical: ItemAnalysis) -> Finding:
    status = classical.items["status"]
    problems = {
        "probable wrong key": "The key may be wrong, as stronger candidates chose another option",
        "negative correlation": "Weaker candidates did better than stronger ones",
        "constant": "Everyone got the same score",
        "other items constant": "There is nothing to compare with",
        "no responses": "There are no responses to analyse",
    }
    found = [
        f"{problems.get(kind, kind)}: {joined(status.index[status == kind])}."
        for kind in status[status != "ok"].unique()
    ]
    return not found, " ".join(found) or "On every item, stronger candidates did better."


def _finishing(classical: ItemAnalysis) -> Finding:
    rates = classical.table.iloc[1:]
    if not rates[["omitted", "not_reached"]].to_numpy().any():
        raise NotIdentifiedError("The data mark no response as skipped or not reached.")
    values = joined([f"{rate:.0%} for {group}" for group, rate in rates["not_reached"].items()])
    return bool(rates["not_reached"].max() <= _NOT_REACHED), (
        f"The share of items not reached is {values}. Above {_NOT_REACHED:.0%}, a flag near the "
        "end of the test may reflect time and not content."
    )


def _one_factor(fit: Any) -> Finding:
    if np.isnan([fit.cfi, fit.tli, fit.rmsea]).any():
        raise NotIdentifiedError(" ".join(fit.notes))
    finding = (
        f"A one-factor model has CFI {fit.cfi:.3f}, TLI {fit.tli:.3f} and RMSEA {fit.rmsea:.3f}. "
        f"Good fit is CFI and TLI above {_CFI:.2f}, with RMSEA below {_RMSEA:.2f}."
    )
    if unused := int(fit.pairs["correlation"].isna().sum()):
        finding += (
            f" Of the {len(fit.pairs):,} pairs of items, {unused:,} could not be used, as when few "
            "or no candidates took both. That weakens this check and the next."
        )
    return min(fit.cfi, fit.tli) > _CFI and fit.rmsea < _RMSEA, finding


def _dominance(eigenvalues: Scree | EirmError) -> Finding:
    if isinstance(eigenvalues, EirmError):
        raise eigenvalues
    first, second = eigenvalues.table["eigenvalue"].iloc[:2]
    finding = (
        f"The two largest eigenvalues are {first:.1f} and {second:.1f}; the first should be at "
        f"least {_FIRST_TO_SECOND} times the second, or the only one above chance. "
        f"The number above chance is {eigenvalues.n_factors}."
    )
    dominant = first >= _FIRST_TO_SECOND * second or eigenvalues.n_factors == 1
    return dominant, finding


def _fit(dif: DIFResult) -> Finding:
    if "eirm" not in dif.methods:
        raise NotIdentifiedError("The explanatory model could not be fitted.")
    table = item_fit(dif.model, mean_squares=False).table
    tested = table["rmsea"].count()
    if not tested:
        raise NotIdentifiedError("No item has enough levels of the total score to be tested.")
    poor = table.index[(table["rmsea"] >= _ITEM_RMSEA) & (table["pvalue_adj"] < 0.05)]
    finding = f"Of {counted(tested, 'item')} tested, "
    rule = f"(RMSEA {_ITEM_RMSEA:.2f} or more, and significant)"
    if poor.empty:
        return True, f"{finding}none departs much from the model's curve {rule}."
    return False, (
        f"{finding}these depart from the model's curve {rule}: {joined(poor)}. "
        "For them, give more weight to the other methods."
    )
