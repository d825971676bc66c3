from functools import partial

import numpy as np
import pytest

import eirm
from eirm.irt.options import define_model
from eirm.irt.refitting import Baseline
from eirm.likelihood.protocol import Curvature
from eirm.numerics.newton import maximize
from eirm.responses.sampling import SamplingColumns, sample_persons


@pytest.mark.parametrize(
    ("model", "item", "split"),
    [("3pl", 1, [1, 1, 1]), ("3pl", 2, [1, 0, 0]), ("3pl", 35, [0, 0, 0]), ("grm", 1, [1, 1, 0])],
)
def test_quick_refit_of_a_long_test_is_the_full_one(model, item, split):
    drawn = "3pl" if model == "3pl" else "pcm"
    exam = eirm.simulate(600, 36, model=drawn, gap=-0.5, dif={1: -0.9}, missing=0.02, seed=4)
    exam, sampling = sample_persons(exam, SamplingColumns(), group="group", reference="reference")
    baseline = Baseline(exam, sampling, *define_model(exam, sampling, model, anchor="1-35"))
    quick = baseline.refit(item, np.array(split, bool))
    observed = partial(quick.likelihood.evaluate, curvature=Curvature.OBSERVED)
    full = maximize(
        lambda x: observed(x).plus(quick.log_prior.evaluate(x)),
        quick.point,
        bounds=quick.layout.bounds,
    )
    assert quick.value == pytest.approx(full.value, abs=2e-5)
    own = quick.layout.positions(item)
    ours, exact = (np.diag(np.linalg.inv(one.information))[own] for one in (quick, full))
    assert np.sqrt(ours) == pytest.approx(np.sqrt(exact), rel=5e-3)
