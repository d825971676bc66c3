"""Each axis of a product rule gets the nodes that it needs."""

import numpy as np
import pandas as pd
import pytest

import eirm
from eirm.likelihood.adaptive.objective import Quadrature
from eirm.likelihood.adaptive.posterior import product_rule

FORMULA = "y ~ item + rt + (1 + rt|id)"


@pytest.fixture(scope="module")
def timed():
    rng = np.random.default_rng(1)
    person, item = np.divmod(np.arange(3_000), 10)
    rt, (ability, slope) = rng.normal(size=3_000), rng.normal(size=(2, 300))[:, person]
    y = rng.logistic(size=3_000) < 1.5 * ability + 0.3 * slope * rt + (item - 5) / 5
    frame = pd.DataFrame({"id": person, "item": pd.Categorical(item), "rt": rt, "y": 1 * y})
    return frame, eirm.fit(FORMULA, frame, nagq=21)


def test_a_rule_with_unequal_axes_integrates_polynomials_to_each_ones_degree():
    points, log_weights = product_rule(4, 2)
    weights = np.exp(log_weights - (points**2).sum(axis=0) / 2)
    assert weights @ (points[0] ** 6 * points[1] ** 2) == pytest.approx(15)
    assert weights @ points[1] ** 4 == pytest.approx(1)  # the normal's 3 needs a third node


def test_a_rule_can_have_more_axes_than_a_numpy_array():
    points, log_weights = product_rule(2, *[1] * 69)
    assert points == pytest.approx(np.pad([[-1, 1]], ((0, 69), (0, 0))))
    assert np.exp(log_weights - 0.5) == pytest.approx([0.5, 0.5])


@pytest.mark.parametrize("misjudged", [False, True])
def test_fewer_nodes_on_an_axis_leave_the_fit_as_it_is(monkeypatch, timed, misjudged):
    frame, exact = timed
    errors, counts = Quadrature.axis_errors, []

    def judged(*arguments):
        return errors(*arguments)[:: -1 if misjudged else 1]

    def recorded(*own):
        counts.append(own)
        return product_rule(*own)

    monkeypatch.setattr("eirm.likelihood.adaptive.likelihood._COSTLY", 0)
    monkeypatch.setattr("eirm.likelihood.adaptive.likelihood.product_rule", recorded)
    monkeypatch.setattr(Quadrature, "axis_errors", judged)
    model = eirm.fit(FORMULA, frame)
    assert counts[0][0 if misjudged else 1] < 9
    assert model.llf == pytest.approx(exact.llf, abs=2e-5)
    np.testing.assert_allclose(model.params, exact.params, atol=1e-5)
    np.testing.assert_allclose(model.bse, exact.bse, rtol=1e-3)
