"""The members of a DIF result: what help shows, their units, and that they cannot be edited."""

import inspect
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import eirm
from eirm.differential import DIFResult

GROUPS = {"group": "group", "reference": "reference"}


@pytest.mark.parametrize(
    "name", ["explain", "conquest", "difficulties", "together", "random_weights"]
)
def test_help_sees_the_methods(name):
    method = getattr(DIFResult, name)
    assert "Returns" in inspect.getdoc(method)
    assert "return" in method.__annotations__


def test_arrays_are_read_only(observed_exam):
    result = eirm.dif(observed_exam, "focal", reference=0, method="mh", person_weights="weight")
    run, study = result.runs["mh"], result.study
    arrays = [
        result.shown, result.studied.members, run.anchor, run.stages[0].anchor,
        run.statistics.grade, run.statistics.columns["d_dif"], *run.statistics.interval,
        study.group, study.weights, study.sizes, study.answered, study.administered,
    ]  # fmt: skip
    assert not any(array.flags.writeable for array in arrays)
    result.runs.clear()
    assert result.methods == ["mh"]


def test_difficulties_in_sds_and_their_errors_by_finite_differences():
    result = eirm.dif(eirm.simulate(600, 5, spread=1.4, seed=1), anchor="all", **GROUPS)
    fitted, table = result.model.fitted, result.difficulties("sd")
    person = fitted.variances["person"]
    sd = result.impact.sd_reference.iloc[0]
    assert_allclose(table.difficulty, result.difficulties().difficulty / sd)

    def in_sds(x):
        factor = replace(person, theta=x[person.positions]).factor
        return -x[:5] / np.linalg.norm(factor[0])

    x, reference = np.r_[fitted.estimates.values, person.theta], table.iloc[::2]
    jacobian = optimize.approx_fprime(x, in_sds)
    assert_allclose(reference.difficulty, in_sds(x))
    assert_allclose(reference.se**2, np.diag(jacobian @ fitted.covariance @ jacobian.T), rtol=1e-5)


def test_delta_as_a_difficulty(observed_exam):
    result = eirm.dif(observed_exam, "focal", reference=0, method="mh")
    items = eirm.difficulty_dif(result, difficulty="delta", replications=0).items
    assert_allclose(items.difficulty, stats.norm.isf(observed_exam.scores.mean(axis=0), 13, 4))
