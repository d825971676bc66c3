"""Infinite coefficients and variances, under every integrator."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import eirm

INTEGRATORS = [("", None), ("+ (1|id)", None), ("+ (1|id)", 1), ("+ (1|id) + (1|item)", 1)]


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize(("random", "nagq"), INTEGRATORS)
def test_a_threshold_in_one_small_group(mixed, link, random, nagq):
    mixed["small"] = mixed["id"] < 3
    mixed.loc[mixed["small"], "y"] = (mixed["time"] > -0.4).astype(int)
    with pytest.warns(eirm.EirmWarning, match="infinite"):
        model = eirm.fit(f"y ~ small * time {random}", mixed, link=link, nagq=nagq)
    rest = eirm.fit(f"y ~ time {random}", mixed[~mixed["small"]], link=link, nagq=nagq)
    assert model.params.iloc[-1] == np.inf
    assert_allclose(model.bse[["Intercept", "time"]], rest.bse, rtol=1e-3)


def test_an_extreme_predictor_need_not_be_separation(mixed):
    mixed.loc[:3, ["ses", "y"]] = 80.0, 1
    model = eirm.fit("y ~ ses + (1|id) + (1|item)", mixed)
    assert model.warnings == ()
    assert np.isfinite(model.bse).all()


@pytest.mark.parametrize("nagq", [None, 1, 5])
def test_a_variance_without_bound_is_named(nagq):
    right = {"a": [2, 0, 0, 2, 2, 0, 2, 0, 2, 0, 2], "b": [2, 0, 0, 1, 2, 0, 2, 0, 1, 0, 2]}
    rows = [(i, c, int(k < n)) for c in right for i, n in enumerate(right[c]) for k in (0, 1)]
    with pytest.raises(eirm.NotIdentifiedError, match=r"without bound.*\(1\|id\)"):
        eirm.fit("y ~ c + (c|id)", pd.DataFrame(rows, columns=["id", "c", "y"]), nagq=nagq)


@pytest.mark.parametrize("label", ["A", "Z"])
@pytest.mark.parametrize("random", ["(1|id) + (1 + g|item)", "(0 + g|item)", "diag(0 + g|id)"])
def test_an_all_right_group_leaves_the_other_errors(mixed, random, label):
    tiny = mixed["id"] < 2
    frame = mixed.assign(y=mixed["y"].mask(tiny, 1), g=mixed["group"].mask(tiny, label))
    with pytest.warns(eirm.EirmWarning, match="infinite|not identified"):
        model = eirm.fit(f"y ~ g + ses + {random}", frame)
    rest = eirm.fit(f"y ~ g + ses + {random}", frame[~tiny])
    assert model.converged
    assert model.llf == pytest.approx(rest.llf, abs=1e-4)
    assert model.bse["ses"] == pytest.approx(rest.bse["ses"], rel=1e-3)
