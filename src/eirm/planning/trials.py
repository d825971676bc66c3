"""`power`: run DIF methods on many simulated exams."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from eirm.differential import dif
from eirm.differential.interface import Method
from eirm.differential.methods.registry import NAMES, read_methods
from eirm.differential.overall import overall_flags, overall_methods
from eirm.differential.study import as_list
from eirm.errors import OptionError, TooLargeError, check_choice, collect_warnings
from eirm.planning.exams import Draw, planted_dif, read_exam
from eirm.planning.rates import PowerResult
from eirm.responses import Responses
from eirm.simulation import replicate
from eirm.simulation.checks import Seed, count, generator

OVERALL = "overall"
MOST_ROWS = 10_000_000
_KEPT = ["method", "item", "focal", "estimate", "ci_low", "ci_high", "pvalue", "grade"]


def power(
    exam: Any = None,
    *,
    n_persons: int | Iterable[int] | None = None,
    method: Any = OVERALL,
    anchor: str | Iterable[str] = "auto",
    alpha: float = 0.05,
    cluster: str | None = None,
    replications: int = 200,
    seed: Seed = None,
    n_jobs: int | None = None,
    progress: bool = True,
    **options: Any,
) -> PowerResult:
    """Simulate how often DIF methods flag clean items, and how often they find planted DIF.

    Parameters
    ----------
    exam
        Nothing for a planned study; your own test, as a `Responses` or a fitted model; or a
        function of a number of persons and a generator that returns an exam like `eirm.simulate`'s.
    n_persons
        The persons in all groups together, or a list of sizes. For your own test, its size.
    method
        As in `eirm.dif`; or ``"overall"``, the committee report's flag, alone or in a list.
    anchor, alpha, cluster
        As in `eirm.dif`.
    replications
        Exams for each size.
    seed, n_jobs, progress
        As in `eirm.simulation.replicate`. The numbers do not depend on the workers, nor on which
        other sizes and methods are asked for.
    **options
        For a planned study, those of `eirm.simulate`, such as `n_items`, `groups`, `gap` and `dif`.
        For your own test, `dif` is the DIF to plant. A `Responses` takes `group`, `reference` and
        `focal`, and the `model` to fit to it; a model with groups takes `reference`. Without
        groups, either takes `groups` and `gap`.

    Examples
    --------
    >>> planned = power(
    ...     n_persons=[300, 3000], n_items=20, dif={0: -0.8}, method="mh", replications=20, seed=1
    ... )
    >>> (planned.table["power"] > 0.9).tolist()
    [False, True]
    """
    replications = count("replications", replications, least=2)
    anchor = anchor if isinstance(anchor, str) else as_list(anchor)
    trial = _trial(method, {"anchor": anchor, "alpha": alpha, "cluster": cluster})
    draw, own_size = read_exam(exam, options)
    sizes = sorted(
        {count("n_persons", n) for n in as_list(own_size if n_persons is None else n_persons)}
    )
    if not sizes:
        raise OptionError("n_persons= is empty. Give at least one sample size.")
    # One seed for all sizes: they then share their items, and differences between them are sharper.
    entropy = int(generator(seed).integers(2**63))
    # Drawn here, so that a wrong option is an error and not a count of failures.
    first = draw(sizes[0], generator(entropy))
    _check_rows(planted_dif(first)[1].size * len(trial.shown) * len(sizes) * replications)
    with collect_warnings():
        run = partial(replicate, n=replications, seed=entropy, n_jobs=n_jobs, progress=progress)
        runs = {n: run(partial(trial.run, draw, n)) for n in sizes}
    if not any(one.values for one in runs.values()):
        raise OptionError(f"Every replication failed. {runs[sizes[-1]].reasons().index[0]}")
    return PowerResult.collect(runs, alpha)


@dataclass(frozen=True, eq=False)
class Trial:
    """The analysis of each exam: the `methods` to run, by label, and the labels to show."""

    methods: dict[str, Method]
    shown: list[str]
    arguments: dict[str, Any]

    def run(self, draw: Draw, n_persons: int, rng: np.random.Generator) -> pd.DataFrame:
        """Draw an exam and return a row per method, item and focal group."""
        # Doubts about one simulated exam are not shown: their effect is in the rates.
        with collect_warnings():
            return self._analyse(draw(n_persons, rng))

    def _analyse(self, exam: Responses) -> pd.DataFrame:
        groups, planted = planted_dif(exam)
        analyse = partial(dif, exam, "group", reference=groups[0], **self.arguments)
        tables, ready = {}, {}
        if OVERALL in self.shown:
            result = analyse(method=overall_methods(cluster=self.arguments["cluster"]))
            tables[OVERALL] = overall_flags(result)
            ready = {label: run.method for label, run in result.runs.items()}
        for label, method in self.methods.items():
            done = ready.get(method.name) == method
            tables[label] = (result.only(method.name) if done else analyse(method=method)).table
        rows = pd.concat([tables[label].assign(method=label) for label in self.shown])
        truth = np.tile(planted.ravel(), len(self.shown))
        flagged = rows["grade"].isin(["B", "C"]).to_numpy()
        right = (rows["favors"] == rows["focal"]).to_numpy() == (truth > 0)
        sizes = exam.groups("group").value_counts()
        return rows.reindex(columns=_KEPT).assign(
            dif=truth, flagged=flagged & (right | (truth == 0)), n_focal=sizes.iloc[1:].min()
        )


def _trial(method: Any, arguments: dict[str, Any]) -> Trial:
    asked = as_list(method)
    for name in asked:
        if isinstance(name, str):
            check_choice("method", name, [OVERALL, *NAMES])
    single = [one for one in asked if one != OVERALL]
    methods = read_methods(single) if single or not asked else {}
    return Trial(methods, [*methods, *[OVERALL] * (OVERALL in asked)], arguments)


def _check_rows(n_rows: int) -> None:
    if n_rows > MOST_ROWS:
        raise TooLargeError(
            f"This study would grade {n_rows:,} items in all; the limit is {MOST_ROWS:,}. Ask for "
            "fewer replications, sizes or methods at a time."
        )
