"""The checks on the test, each with a finding in plain words."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd

from eirm.diagnostics import item_analysis, item_fit
from eirm.diagnostics.classical import ItemAnalysis
from eirm.differential import DIFResult
from eirm.differential.study import Study
from eirm.errors import EirmError, NotIdentifiedError
from eirm.factor import cfa, scree
from eirm.factor.eigenvalues import Scree
from eirm.reporting.common_scale import CompletedScores
from eirm.reporting.privacy import GROUP
from eirm.reporting.wording import Vocabulary, counted, for_readers, joined
from eirm.responses import Responses

MET, LOOK, NOT_MADE = "Yes", "Needs a look", "Not checked"
#: With fewer persons on an item, real differences are easily missed.
FEW_PERSONS = 200
_RELIABILITY, _CFI, _RMSEA, _ITEM_RMSEA = 0.70, 0.90, 0.06, 0.08
_NOT_REACHED = 0.05
_FIRST_TO_SECOND = 3
_REPLICATIONS = 30
_LEVEL = 0.05
_MOST_TAILORING = 0.1
#: The checks that rest on every pair of items take at most this many.
MOST_PAIRED_ITEMS = 200
#: With more items, their fit is judged by score tests, whose cost is linear in the items.
_MOST_ITEMS_BY_TOTAL = 500

T = TypeVar("T")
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


def check_test(
    dif: DIFResult, scale: CompletedScores | EirmError | None, words: Vocabulary
) -> Checks:
    """Make every check. One that these data do not allow gives its reason instead."""
    study, responses = dif.study, dif.study.responses
    classical = item_analysis(responses, GROUP, reference=dif.reference)

    def unless_tailored(check: Callable[[], T]) -> T:
        if isinstance(scale, CompletedScores) and scale.tailoring > _MOST_TAILORING:
            raise NotIdentifiedError(
                f"Which items {words.persons} got depends on their {words.trait}, as in an "
                "adaptive test. That distorts the totals and correlations that this check uses."
            )
        return check()

    paired, sampled = _paired_items(study)
    scree_test = partial(scree, paired, replications=_REPLICATIONS)
    eigenvalues = attempt(partial(unless_tailored, scree_test))
    checks: dict[str, Callable[[], Finding]] = {
        "Are the scores reliable?": lambda: _reliability(study, classical, _or_raise(scale), words),
        "Does every item work?": lambda: _items(classical, _or_raise(scale), words),
        f"Did {words.persons} finish?": lambda: _finishing(classical, words),
        f"Does one {words.trait} explain the answers?": partial(
            unless_tailored, partial(_one_factor, paired, sampled, words)
        ),
        f"Does one {words.trait} dominate?": lambda: _dominance(_or_raise(eigenvalues), sampled),
        "Do the items follow the explanatory model?": partial(
            unless_tailored, partial(_item_fit, dif)
        ),
    }
    rows = []
    for question, check in checks.items():
        try:
            met, finding = check()
        except EirmError as error:
            rows.append(Check(question, NOT_MADE, for_readers(error)))
        else:
            rows.append(Check(question, MET if met else LOOK, finding))
    return Checks(rows, classical, eigenvalues if isinstance(eigenvalues, Scree) else None)


def attempt(work: Callable[[], T]) -> T | EirmError:
    """Return the result of `work`, or the error with which it refused."""
    try:
        return work()
    except EirmError as error:
        return error


def _or_raise(outcome: T | EirmError) -> T:
    if isinstance(outcome, EirmError):
        raise outcome
    return outcome


def _reliability(
    study: Study, classical: ItemAnalysis, scale: CompletedScores | None, words: Vocabulary
) -> Finding:
    if scale is None:
        name, values = "Reliability (alpha)", classical.table["alpha"].iloc[1:]
    else:
        by_group = [scale.reliability(study.group == k) for k in range(len(study.groups))]
        name, values = "Reliability on the model's scale", pd.Series(by_group, study.groups)
    if values.isna().any():
        constant = joined(values.index[values.isna()])
        raise NotIdentifiedError(f"The scores of {constant} do not vary.")
    return bool(values.min() >= _RELIABILITY), (
        f"{name} is {_by_group(values, '.2f')}. Below {_RELIABILITY:.2f}, {words.persons} are "
        "matched only roughly, and false flags are more likely."
    )


def _by_group(values: pd.Series, form: str) -> str:
    if len(values) <= 6:
        return joined(f"{value:{form}} for {group}" for group, value in values.items())
    lowest, highest = values.idxmin(), values.idxmax()
    return (
        f"between {values[lowest]:{form}} for {lowest} and {values[highest]:{form}} for {highest}"
    )


def _items(classical: ItemAnalysis, scale: CompletedScores | None, words: Vocabulary) -> Finding:
    status = classical.items["status"] if scale is None else _status_on_scale(classical, scale)
    problems = {
        "probable wrong key": "The key may be wrong, as stronger candidates chose another option",
        "negative correlation": "Weaker candidates did better than stronger ones",
        "constant": "Everyone got the same score",
        "other items constant": "There is nothing to compare with",
        "no responses": "There are no responses to analyse",
    }
    all_well = "No item was found on which weaker candidates did better than stronger ones."
    if words.is_questionnaire:
        problems["negative correlation"] = "These run against the rest, and may need reversing"
        all_well = "No item runs against the rest."
    sentences = [
        f"{problems.get(kind, kind)}: {joined(status.index[status == kind])}."
        for kind in status[status != "ok"].unique()
    ]
    return not sentences, " ".join(sentences) or all_well


def _status_on_scale(classical: ItemAnalysis, scale: CompletedScores) -> pd.Series:
    """Judge items by the model, since raw totals on different items cannot be compared."""
    items = classical.items.loc[scale.reversal.index]
    # A true model's likelihood ratio passes k with a chance of at most 1 / k (Markov's inequality).
    falling = scale.reversal > np.log(len(items) / _LEVEL)
    status = pd.Series("ok", items.index).mask(falling, "negative correlation")
    wrong_key = (items["status"] == "probable wrong key") & (scale.reversal > 0)
    constant = (items["status"] == "constant") & (items["n"] >= FEW_PERSONS)
    return status.mask(wrong_key | constant, items["status"])


def _finishing(classical: ItemAnalysis, words: Vocabulary) -> Finding:
    rates = classical.table.iloc[1:]
    if not rates[["omitted", "not_reached"]].to_numpy().any():
        raise NotIdentifiedError("The data mark no response as skipped or not reached.")
    return bool(rates["not_reached"].max() <= _NOT_REACHED), (
        f"The share of items not reached is {_by_group(rates['not_reached'], '.0%')}. Above "
        f"{_NOT_REACHED:.0%}, a flag near the end of the {words.instrument} may reflect time and "
        "not content."
    )


def _paired_items(study: Study) -> tuple[Responses, str]:
    """Return the items whose correlations are checked, and a sentence if they are not all."""
    responses, takers = study.responses, study.answered.sum(axis=0)
    if responses.n_items <= MOST_PAIRED_ITEMS:
        return responses, ""
    shuffled = np.random.default_rng(0).permutation(len(takers))
    chosen = shuffled[np.argsort(-takers[shuffled], kind="stable")[:MOST_PAIRED_ITEMS]]
    which = "the most often answered" if np.ptp(takers) else "a random sample"
    return responses.select(items=responses.items[np.sort(chosen)]), (
        f" This rests on {MOST_PAIRED_ITEMS} of the {len(takers):,} items, {which}."
    )


def _one_factor(responses: Responses, sampled: str, words: Vocabulary) -> Finding:
    fit = cfa(responses)
    if np.isnan([fit.cfi, fit.tli, fit.rmsea]).any():
        raise NotIdentifiedError(" ".join(fit.notes))
    finding = (
        f"A one-factor model has CFI {fit.cfi:.3f}, TLI {fit.tli:.3f} and RMSEA {fit.rmsea:.3f}. "
        f"Good fit is CFI and TLI above {_CFI:.2f}, with RMSEA below {_RMSEA:.2f}."
    )
    if unused := int(fit.pairs["correlation"].isna().sum()):
        finding += (
            f" Of the {len(fit.pairs):,} pairs of items, {unused:,} could not be used, as when few "
            f"or no {words.persons} took both. That weakens this check and the next."
        )
    return min(fit.cfi, fit.tli) > _CFI and fit.rmsea < _RMSEA, finding + sampled


def _dominance(eigenvalues: Scree, sampled: str) -> Finding:
    first, second = eigenvalues.table["eigenvalue"].iloc[:2]
    finding = (
        f"The two largest eigenvalues are {first:.1f} and {second:.1f}; the first should be at "
        f"least {_FIRST_TO_SECOND} times the second, or the only one above chance. "
        f"The number above chance is {eigenvalues.n_factors}."
    )
    dominant = first >= _FIRST_TO_SECOND * second or eigenvalues.n_factors == 1
    return dominant, finding + sampled


def _item_fit(dif: DIFResult) -> Finding:
    if "eirm" not in dif.methods:
        raise NotIdentifiedError("The explanatory model was not used.")
    method = "auto" if dif.study.responses.n_items <= _MOST_ITEMS_BY_TOTAL else "score"
    table = item_fit(dif.model, method=method, mean_squares=False).table
    tested = table["rmsea"].count()
    if not tested:
        raise NotIdentifiedError("No item has enough levels of the total score to be tested.")
    poor = table.index[(table["rmsea"] >= _ITEM_RMSEA) & (table["pvalue_adj"] < _LEVEL)]
    finding = f"Of {counted(tested, 'item')} tested, "
    rule = f"(RMSEA {_ITEM_RMSEA:.2f} or more, and unlikely to be chance)"
    if poor.empty:
        return True, f"{finding}none departs much from the model's curve {rule}."
    return False, (
        f"{finding}these depart from the model's curve {rule}: {joined(poor)}. "
        "For them, see whether the other methods agree."
    )
