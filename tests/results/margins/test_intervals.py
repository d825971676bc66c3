from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import eirm


def moved(result, change):
    """The same model with other parameters."""
    model = result.fitted
    values = model.estimates.values + change[: len(model.estimates.values)]
    variances = {
        name: replace(part, theta=part.theta + change[part.positions])
        for name, part in model.variances.items()
    }
    estimates = replace(model.estimates, values=values)
    return replace(result, fitted=replace(model, estimates=estimates, variances=variances))


@pytest.mark.parametrize(
    ("formula", "options", "scale"),
    [
        ("y ~ half + ses + (1 + time|id) + (1|item)", {}, "response"),
        ("y ~ half + diag(0 + group|id)", {"link": "cloglog"}, "response"),
        ("count ~ ses + (1|id)", {"family": "poisson"}, "response"),
        ("score ~ half * step + (1|id)", {"family": "adjacent"}, "categories"),
        ("score ~ ses + (1|id)", {"family": "cumulative"}, "response"),
    ],
)
def test_errors_match_differences_in_every_parameter(mixed, formula, options, scale):
    model, new = eirm.fit(formula, mixed, **options), mixed.iloc[[0, 9, 100]]
    covariance = model.fitted.covariance

    def predicted(change):
        return np.ravel(moved(model, change).predict(new, effects="marginal", scale=scale))

    steps = 1e-5 * np.eye(len(covariance))
    jacobian = np.transpose([(predicted(step) - predicted(-step)) / 2e-5 for step in steps])
    table = model.predict(new, effects="marginal", scale=scale, interval=0.9)
    assert_allclose(np.ravel(table["se"]) ** 2, np.diag(jacobian @ covariance @ jacobian.T), 1e-5)
    assert np.all(np.ravel(table["ci_low"]) > 0)
    assert np.all(np.ravel(table["ci_low"]) < np.ravel(table["estimate"]))


@pytest.mark.parametrize("link", [sm.families.links.Logit, sm.families.links.Probit])
def test_intervals_without_random_effects_match_statsmodels(mixed, link):
    family = sm.families.Binomial(link())
    theirs = smf.glm("y ~ half + ses", mixed, family=family).fit(method="newton", tol=1e-12)
    ours = eirm.fit("y ~ half + ses", mixed, family=family).predict(interval=0.9)
    assert_allclose(ours, theirs.get_prediction().summary_frame(alpha=0.1), atol=1e-5)


@pytest.mark.parametrize("random", ["(1|id) + (1|item)", "(1|school/id)", "(1 + time|id)"])
def test_errors_at_the_modes_match_the_dense_calculation(mixed, random):
    model = eirm.fit(f"y ~ ses + {random}", mixed, nagq=1)
    x, blocks = np.column_stack([np.ones(len(mixed)), mixed["ses"]]), []
    for name, part in model.fitted.variances.items():
        member = pd.get_dummies(mixed[name.split(":")[0]]).to_numpy(float)
        z = mixed.assign(Intercept=1.0)[list(part.columns)].to_numpy() @ part.factor
        blocks += [member * column[:, None] for column in z.T]
    a, p = np.hstack(blocks), model.predict().to_numpy()
    weighted = a.T * p * (1 - p)
    inverse = np.linalg.inv(weighted @ a + np.eye(a.shape[1]))
    total = x - a @ inverse @ weighted @ x
    variance = np.diag(a @ inverse @ a.T + total @ model.cov_params().to_numpy() @ total.T)
    assert_allclose(model.predict(scale="link", interval=0.95)["se"], np.sqrt(variance), 1e-6)
    new = model.predict(mixed[50:60], scale="link", interval=0.95)
    assert_allclose(new["se"], np.sqrt(variance[50:60]), 1e-6)


def test_a_row_with_a_missing_predictor_has_no_interval(mixed):
    model = eirm.fit("y ~ ses + (1|id) + (1|item)", mixed)
    table = model.predict(
        pd.DataFrame({"ses": [np.nan, 1], "item": "a"}), effects=["item"], interval=0.95
    )
    assert table.isna().all(axis=1).tolist() == [True, False]
