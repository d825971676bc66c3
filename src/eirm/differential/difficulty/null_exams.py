"""Measure difficulty and DIF in an exam, and again in exams like it that have no DIF."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from eirm.arrays import Floats
from eirm.differential.results.result import DIFResult
from eirm.differential.study import Study
from eirm.errors import EirmError, collect_warnings
from eirm.irt import IRTResult
from eirm.irt.fitting import estimate
from eirm.irt.options import specify
from eirm.irt.sample import Sample, check_responses, unit_mean
from eirm.responses import Responses
from eirm.simulation import replicate

DIFFICULTIES = {
    "logit": "the log odds of a wrong answer",
    "proportion": "the proportion right, so lower is harder",
    "1pl": "b of the 1PL model",
    "2pl": "b of the 2PL model",
    "3pl": "b of the 3PL model",
}


@dataclass(frozen=True, eq=False)
class Measures:
    """What is read from a result: a kind of `difficulty`, and some `columns` of its table."""

    difficulty: str
    columns: list[str]

    def read(self, result: DIFResult) -> Floats:
        """Return each row's difficulty and then its columns, (1 + columns, rows of the table)."""
        study, table = result.study, result.table
        difficulty = self._difficulties(study)[study.responses.items.get_indexer(table["item"])]
        return np.vstack([difficulty, table.reindex(columns=self.columns).to_numpy(float).T])

    def _difficulties(self, study: Study) -> Floats:
        # All groups together: one group's difficulty would share its sampling error with the DIF.
        if self.difficulty.endswith("pl"):
            return shared_fit(study, self.difficulty).items["b"].to_numpy()
        scores = study.responses.scores
        weights = np.ones(len(scores)) if study.weights is None else study.weights
        earned, answered = (np.einsum("p,pi->i", weights, v) for v in (scores.clip(0), scores >= 0))
        share = earned / np.where(answered > 0, answered * study.responses.max_scores, np.nan)
        return share if self.difficulty == "proportion" else -special.logit(share)


def shared_fit(study: Study, model: str) -> IRTResult:
    """Fit a model in which groups differ only in the mean and SD of ability."""
    responses = study.responses
    check_responses(responses)
    weights = unit_mean(study.weights)
    sample = Sample(responses, study.group_by, study.groups, study.group, weights, None, {})
    return estimate(sample, specify(responses, model))


def without_dif(
    result: DIFResult,
    measures: Measures,
    model: str,
    n: int,
    rng: np.random.Generator,
    n_jobs: int | None,
    progress: bool,
) -> tuple[Floats, str]:
    """Repeat the whole analysis on `n` exams drawn from a fit without DIF.

    Returns
    -------
    readings : (replications that succeeded, 1 + columns, rows of the table)
    trouble
        Why there are fewer than `n`, or nothing.
    """
    shape = (-1, 1 + len(measures.columns), len(result.table))
    none = np.zeros((0, *shape[1:]))
    if n == 0:
        return none, ""
    if result.study.matching_score is not None:
        return none, "No exams were simulated, as an outside matching score cannot be."
    try:
        fit = shared_fit(result.study, model)
    except EirmError as error:
        return none, f"No exams were simulated. {error}"
    # Workers need the design of the analysis, not its fitted models.
    task = _Replication(fit, replace(result, runs={}), measures)
    runs = replicate(task, n, seed=rng, n_jobs=n_jobs, progress=progress)
    trouble = "" if fit.converged else f"The {model.upper()} fit behind the band did not converge. "
    if runs.failures:
        trouble += f"{len(runs.failures)} of {n} simulated exams failed: {runs.reasons().index[0]}"
    return np.reshape(runs.values, shape) if runs.values else none, trouble.strip()


@dataclass(frozen=True, eq=False)
class _Replication:
    fit: IRTResult
    result: DIFResult
    measures: Measures

    def __call__(self, rng: np.random.Generator) -> Floats:
        result, real = self.result, self.result.study.responses
        scores = pd.DataFrame(self.fit.simulate(rng).scores, real.persons, real.items)
        responses = Responses.from_wide(
            scores, list(real.items), person_properties=real.person_properties, not_presented=-1
        )
        study = replace(result.study, responses=responses)
        with collect_warnings():
            return self.measures.read(result.plan.carry_out(study, result.studied, result.shown))
