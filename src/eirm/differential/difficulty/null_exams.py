"""Measure difficulty and DIF in an exam, and again in exams like it that have no DIF."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from eirm.arrays import Bools, Floats
from eirm.differential.grades import delta_index
from eirm.differential.interface import Studied
from eirm.differential.plan import Plan
from eirm.differential.results.result import DIFResult
from eirm.differential.study import Study
from eirm.errors import EirmError, collect_warnings
from eirm.irt import IRTResult
from eirm.irt.fitting import fit_preset
from eirm.irt.options import define_model
from eirm.model.presets.binding import specify
from eirm.responses import Responses
from eirm.simulation import replicate
from eirm.simulation.fitted import simulate_fitted

DIFFICULTIES = {
    "logit": "the log odds of a wrong answer",
    "proportion": "the proportion right, so lower is harder",
    "delta": "the ETS delta, 13 - 4 probit of the proportion right",
    "1pl": "b of the 1PL model",
    "2pl": "b of the 2PL model",
    "3pl": "b of the 3PL model",
}
_MODELS = ("1pl", "2pl", "3pl")


@dataclass(frozen=True, eq=False)
class Measures:
    """What is read from a result: a kind of `difficulty`, and some `columns` of its table."""

    difficulty: str
    columns: list[str]

    def read(self, result: DIFResult) -> Floats:
        """Return each row's difficulty and then its columns, (1 + columns, rows of the table)."""
        study, table = result.study.recoded, result.table
        difficulty = self._difficulties(study)[study.responses.items.get_indexer(table["item"])]
        return np.vstack([difficulty, table.reindex(columns=self.columns).to_numpy(float).T])

    def _difficulties(self, study: Study) -> Floats:
        # All groups together: one group's difficulty would share its sampling error with the DIF.
        if self.difficulty in _MODELS:
            return shared_fit(study, self.difficulty).items["b"].to_numpy()
        proportion = study.proportions_right
        if self.difficulty == "proportion":
            return proportion
        return delta_index(proportion) if self.difficulty == "delta" else -special.logit(proportion)


def shared_fit(study: Study, model: str) -> IRTResult:
    """Fit a model in which groups differ only in the mean and SD of ability."""
    study = study.unpooled()
    sampling = replace(study.design, clusters=None, replicates=None)
    definition, statistics = define_model(study.responses, sampling, model)
    return fit_preset(specify(definition), study.responses, sampling, statistics)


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
    problem
        Why there are fewer than `n`, or nothing.
    """
    shape = (-1, 1 + len(measures.columns), len(result.table))
    empty = np.zeros((0, *shape[1:]))
    if n == 0:
        return empty, ""
    if result.study.matching_score is not None:
        return empty, "No exams were simulated, as an outside matching score cannot be."
    try:
        fit = shared_fit(result.study.recoded, model)
    except EirmError as error:
        return empty, f"No exams were simulated. {error}"
    # Workers get the design of the analysis, and not its fitted models.
    task = _Replication(
        fit, result.plan, result.study.recoded, result.studied, result.shown, measures
    )
    runs = replicate(task, n, seed=rng, n_jobs=n_jobs, progress=progress)
    problem = "" if fit.converged else f"The {model.upper()} fit behind the band did not converge. "
    if runs.failures:
        problem += f"{len(runs.failures)} of {n} simulated exams failed: {runs.reasons().index[0]}"
    return np.reshape(runs.values, shape) if runs.values else empty, problem.strip()


@dataclass(frozen=True, eq=False)
class _Replication:
    fit: IRTResult
    plan: Plan
    study: Study
    studied: Studied
    shown: Bools
    measures: Measures

    def __call__(self, rng: np.random.Generator) -> Floats:
        real = self.study.responses
        scores = pd.DataFrame(simulate_fitted(self.fit, rng).scores, real.persons, real.items)
        responses = Responses.from_wide(
            scores,
            list(real.items),
            person_properties=real.person_properties,
            not_presented=-1,
            max_score=real.max_scores,
        )
        study = replace(self.study, responses=responses)
        with collect_warnings():
            outcome = self.plan.run(study, self.studied, self.shown)
        return self.measures.read(DIFResult.of(outcome))
