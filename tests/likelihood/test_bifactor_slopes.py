"""Testlets with slopes, against a dense grid."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import eirm
from eirm.likelihood.adaptive.slopes import bifactor

N_PERSONS, N_ITEMS = 150, 14
#: The last two items are in no testlet.
TESTLET = np.minimum(np.arange(N_ITEMS) // 3, 4)


def test_the_likelihood_and_the_abilities_are_those_of_a_dense_grid(monkeypatch):
    monkeypatch.setattr(bifactor, "_ENTRIES_A_RUN", 120_000)
    rng = np.random.default_rng(3)
    own = rng.normal(size=(N_PERSONS, 5)) * [0.9, 0.9, 0.9, 0.9, 0]
    ability = rng.normal(size=(N_PERSONS, 1)) + own[:, TESTLET]
    y = 1 * (np.tile([1, 1.6], 7) * ability + rng.logistic(size=ability.shape) > 0)
    seen = rng.random(y.shape) > 0.1
    seen[:10, :3] = False
    person, item = np.nonzero(seen)
    frame = pd.DataFrame({"id": person, "item": item, "y": y[seen], "odd": item % 2})
    frame = frame.assign(**{f"t{k}": 1 * (TESTLET[item] == k) for k in range(4)})
    terms = "(1|id) + diag(0 + t0 + t1 + t2 + t3|id)"
    model = eirm.fit(f"y ~ odd + {terms}", frame, discrimination="1 + odd")
    assert model.record.integration.grid_factor == "id"

    odd, values = np.arange(N_ITEMS) % 2, model.params
    easiness = values["Intercept"] + values["odd"] * odd
    slope = values["discrimination:Intercept"] + values["discrimination:odd"] * odd
    sd = np.append(model.varcorr()["sdcor"].iloc[1:], 0)
    nodes = np.linspace(-6, 6, 49)
    prior = special.softmax(-(nodes**2) / 2)
    eta = easiness + slope * (nodes[:, None, None] + nodes[:, None] * sd[TESTLET])
    # (testlets, persons, general, specific)
    joint = np.zeros((5, N_PERSONS, 49, 49))
    for j, k in enumerate(TESTLET):
        signed = (2 * y[:, j, None, None] - 1) * eta[..., j]
        joint[k] += seen[:, j, None, None] * special.log_expit(signed)
    joint = np.exp(joint) * prior
    general = joint.sum(axis=3).prod(axis=0) * prior
    assert model.llf == pytest.approx(np.log(general.sum(axis=1)).sum(), abs=2e-3)

    general /= general.sum(axis=1, keepdims=True)
    first = np.einsum("pg,pgs->ps", general / joint[0].sum(axis=2), joint[0])
    table = model.abilities()
    for name, mass, points in ("Intercept", general, nodes), ("t0", first, sd[0] * nodes):
        mean = mass @ points
        assert table["ability", name].to_numpy() == pytest.approx(mean, abs=1e-3)
        spread = np.sqrt(mass @ points**2 - mean**2)
        assert table["se", name].to_numpy() == pytest.approx(spread, abs=1e-3)
