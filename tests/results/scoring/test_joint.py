"""The quick forms of a response's log-likelihood against its family's."""

import numpy as np
from numpy.testing import assert_allclose

from eirm.families import ABSENT, CERTAIN, Cumulative
from eirm.results.scoring.joint import _Responses


def test_graded_responses_with_absent_and_certain_steps():
    items = np.array([[1.5, 0.2, -2.0], [0.4, -0.3, ABSENT], [CERTAIN, 0.5, -1.0]])
    item, score = np.array([0, 0, 0, 0, 1, 1, 1, 2, 2, 2, 0]), [0, 1, 2, 3, 0, 1, 2, 1, 2, 3, 0]
    base, y = items[item].T, 1.0 * (score > np.arange(3)[:, None])
    trials, family = np.append(np.ones(10), 0), Cumulative("logit")
    shift = np.random.default_rng(0).normal(0, 4, (5, 11))
    quick = _Responses(family, base, np.zeros(11), y, trials).log_likelihood(shift)
    assert_allclose(quick, family.loglik(base[:, None] + shift, y[:, None], trials), atol=1e-9)
