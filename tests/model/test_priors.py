from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse, stats

from eirm.model.predictors import Predictor, Predictors
from eirm.model.priors import Priors

PRIORS = Priors((0.1, 0.5), (0.0, 2.0), ((5.0, 17.0), None, (3.0, 9.0)), scaling=1.7)
ITEM, STEPS = np.array([0, 0, 1, 2]), np.array([1, 1, 2, 1])


def predictors_and_point():
    rng = np.random.default_rng(0)

    def predictor(rows, offset, link="identity"):
        return Predictor(
            sparse.csr_array(rng.normal(0, 0.2, (rows, 5))), np.full(rows, offset), link
        )

    parts = predictor(8, 0.5), predictor(8, -0.2), predictor(4, 1.2), predictor(4, -1.0, "logit")
    return Predictors(*parts, predictor(1, 0.0), predictor(1, 1.0)), rng.normal(0, 0.5, 5)


def test_row_types_of_one_item_divide_its_prior():
    p, x = predictors_and_point()
    a, c, share = p.discrimination.values(x), p.guessing.values(x), np.array([0.5, 0.5, 1, 1])
    b = -p.shift.values(x).reshape(2, 4) - p.easiness.values(x).reshape(2, 4) / a
    expected = share @ (
        stats.norm(0.1, 0.5).logpdf(np.log(a / 1.7)) + stats.norm(0, 2).logpdf(b[0])
    )
    expected += stats.norm(0, 2).logpdf(b[1, 2])
    expected += stats.beta(5, 17).logpdf(c[:2]).mean() + stats.beta(3, 9).logpdf(c[3])
    assert PRIORS.bind(p, ITEM, STEPS).evaluate(x).value == pytest.approx(expected)


def test_derivatives_match_differences():
    p, x = predictors_and_point()
    evaluate = PRIORS.bind(p, ITEM, STEPS).evaluate
    here = evaluate(x)
    for k, move in enumerate(1e-5 * np.eye(5)):
        up, down = evaluate(x + move), evaluate(x - move)
        assert here.gradient[k] == pytest.approx((up.value - down.value) / 2e-5, abs=1e-7)
        assert here.information[k] == pytest.approx((down.gradient - up.gradient) / 2e-5, abs=1e-7)


def test_a_negative_discrimination_has_no_prior_density():
    p, _ = predictors_and_point()
    x = -50 * p.discrimination.matrix.toarray()[0]
    assert PRIORS.bind(p, ITEM, STEPS).evaluate(x).value == -np.inf


def test_values_with_one_coefficient_each_have_the_derivatives_of_the_general_case():
    p, x = predictors_and_point()
    single = sparse.csr_array(0.1 * np.eye(5)[[0, 0, 1, 2]])
    # An explicit zero gives a row two entries, and so takes the general way.
    padded = sparse.csr_array(([0.1, 0.0, 0.1, 0.1, 0.1], [0, 4, 0, 1, 2], [0, 2, 3, 4, 5]), (4, 5))
    quick, general = (
        PRIORS.bind(replace(p, discrimination=Predictor(matrix, np.ones(4))), ITEM, STEPS).evaluate(
            x
        )
        for matrix in (single, padded)
    )
    assert quick.gradient == pytest.approx(general.gradient)
    assert quick.information == pytest.approx(general.information)
