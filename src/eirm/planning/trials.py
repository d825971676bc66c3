"""`power`: run DIF methods on many simulated exams."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from eirm.differential import dif
from eirm.differential.driver import Methods
from eirm.differential.interface import Method
from eirm.differential.methods.registry import NAMES, read_methods
from eirm.differential.overall import overall_flags, overall_methods, with_second_opinions
from eirm.differential.study import as_list
from eirm.errors import OptionError, TooLargeError, check_choice, collect_warnings
from eirm.planning.exams import Draw, ExamSource, planted_dif, read_exam
from eirm.planning.rates import PowerResult
from eirm.responses import Responses
from eirm.simulation import replicate
from eirm.simulation.checks import Seed, count, generator

OVERALL = "overall"
MOST_ROWS = 10_000_000
_KEPT = ["method", "item", "focal", "estimate", "ci_low", "ci_high", "pvalue", "grade"]


def power(
    exam: ExamSource = None,
    *,
    n_persons: int | Iterable[int] | None = None,
    method: Methods = OVERALL,
    anchor: str | Iterable[str] = "auto",
    alpha: float = 0.05,
    cluster: str | None = None,
    replications: int = 200,
    seed: Seed = None,
    n_jobs: int | None = None,
    progress: bool = True,
    **options: object,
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
    anchor
        The items that the groups are matched on, as in `eirm.dif`.
    alpha
        The level of the tests.
    cluster
        A person property, such as the school, for clustered errors.
    replications
        Exams for each size.
    seed
        A whole number, a NumPy Generator, or None for fresh randomness. The numbers do not depend
        on the workers, nor on which other sizes and methods are asked for.
    n_jobs
        The number of workers, as in `eirm.simulation.replicate`.
    progress
        Show a progress bar, once a run has lasted a second.
    **options
        For a planned study, those of `eirm.simulate`, such as `n_items`, `groups`, `gap` and `dif`.
        For your own test, `dif` is the DIF to plant. A `Responses` takes `group`, `reference` and
        `focal`, and the `model` to fit to it; a model with groups takes `reference`. Without
        groups, either takes `groups` and `gap`.

    Returns
    -------
    PowerResult
        The false-flag rate and the power, by method and sample size.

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
    trial = _trial(method, anchor, alpha, cluster)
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
class PowerTrial:
    """The analysis of each exam: the `methods` to run, by label, and the labels to show."""

    methods: dict[str, Method]
    shown: list[str]
    anchor: str | list[str]
    alpha: float
    cluster: str | None

    def run(self, draw: Draw, n_persons: int, rng: np.random.Generator) -> pd.DataFrame:
        """Draw an exam and return a row per method, item and focal group."""
        # Doubts about one simulated exam are not shown: their effect is in the rates.
        with collect_warnings():
            return self._analyse(draw(n_persons, rng))

    def _analyse(self, exam: Responses) -> pd.DataFrame:
        groups, planted = planted_dif(exam)
        analyse = partial(
            dif,
            exam,
            "group",
            reference=groups[0],
            anchor=self.anchor,
            alpha=self.alpha,
            cluster=self.cluster,
        )
        results = {label: analyse(method=method) for label, method in self.methods.items()}
        tables = {label: result.table for label, result in results.items()}
        if OVERALL in self.shown:
            (_, deciding), *others = read_methods(overall_methods(cluster=self.cluster)).items()
            done = [results[label] for label, one in self.methods.items() if one == deciding]
            result = done[0] if done else analyse(method=deciding)
            # The other methods bear on a flag only where the first gives no grade.
            if result.table["grade"].isna().any():
                result = with_second_opinions(result, dict(others))
            tables[OVERALL] = overall_flags(result)
        rows = pd.concat([tables[label].assign(method=label) for label in self.shown])
        truth = np.tile(planted.ravel(), len(self.shown))
        flagged = rows["grade"].isin(["B", "C"]).to_numpy()
        right = (rows["favors"] == rows["focal"]).to_numpy() == (truth > 0)
        sizes = exam.groups("group").value_counts()
        return rows.reindex(columns=_KEPT).assign(
            dif=truth, flagged=flagged & (right | (truth == 0)), n_focal=sizes.iloc[1:].min()
        )


def _trial(
    method: Methods, anchor: str | list[str], alpha: float, cluster: str | None
) -> PowerTrial:
    asked = as_list(method)
    for name in asked:
        if isinstance(name, str):
            check_choice("method", name, [OVERALL, *NAMES])
    single = [one for one in asked if one != OVERALL]
    methods = read_methods(single) if single or not asked else {}
    shown = [*methods, OVERALL] if OVERALL in asked else list(methods)
    return PowerTrial(methods, shown, anchor, alpha, cluster)


def _check_rows(n_rows: int) -> None:
    if n_rows > MOST_ROWS:
        raise TooLargeError(
            f"This study would grade {n_rows:,} items in all; the limit is {MOST_ROWS:,}. Ask for "
            "fewer replications, sizes or methods at a time."
        )
