"""Agreement with R's mirt, run to convergence on a fine grid by reference/irt/make.R."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import eirm
from eirm.inference import information_curves
from eirm.methods import IRTLR

FOLDER = Path(__file__).parents[1] / "reference" / "irt"
MIRT = json.loads((FOLDER / "mirt.json").read_text())
MODELS = {"2pl": ("2pl", None), "3pl": ("3pl", None), "3pl priors": ("3pl", "default")}
GROUPS = {"group": "group", "reference": "A"}


@cache
def exam():
    return eirm.Responses.from_wide(pd.read_csv(FOLDER / "exam.csv"), "item*")


@cache
def fit(name, **options):
    model, priors = MODELS[name]
    return eirm.fit_irt(exam(), model, priors=priors, **options)


def check(model, theirs):
    assert model.converged
    assert model.llf == pytest.approx(theirs["llf"], abs=1e-3)
    for name in ("slope", "intercept", "c"):
        assert np.resize(model.items[name], len(theirs[name])) == pytest.approx(
            theirs[name], abs=2e-3
        )
        if f"{name}_se" in theirs:
            assert list(model.items[f"{name}_se"]) == pytest.approx(theirs[f"{name}_se"], rel=2e-3)
    for name in ("mean", "sd"):
        assert model.groups[name].to_numpy() == pytest.approx(theirs[name], abs=1e-3)


@pytest.mark.parametrize("name", ["1pl", "2pl", "3pl priors"])
def test_lsat(name):
    responses = eirm.Responses.from_wide(eirm.datasets.lsat())
    check(eirm.fit_irt(responses, name[:3]), MIRT[f"lsat {name}"])


@pytest.mark.parametrize("name", MODELS)
def test_one_group_two_groups_and_a_free_item(name):
    check(fit(name), MIRT[name])
    check(fit(name, **GROUPS), MIRT[f"{name} groups"])
    check(fit(name, anchor="1-2, 4-8", **GROUPS), MIRT[f"{name} free item3"])


def test_sampling_weights():
    check(fit("2pl", person_weights="weight"), MIRT["2pl weighted"])


@pytest.mark.parametrize("name", MODELS)
def test_likelihood_ratios_and_differences(name):
    method = IRTLR(model=MODELS[name][0], priors=MODELS[name][1])
    table = eirm.dif(exam(), **GROUPS, method=method, anchor="all").table.set_index("item")
    null = MIRT[f"{name} groups"]
    for item in ("item3", "item6"):
        free = MIRT[f"{name} free {item}"]
        b = -np.divide(free["intercept"], free["slope"]).reshape(2, -1)[:, int(item[-1]) - 1]
        # On the ridge of a weakly determined c, mirt's EM stops 2e-5 below the maximum.
        assert table.estimate[item] == pytest.approx(b[0] - b[1], abs=0.01 * table.se[item])
        gain = free["llf"] + free["log_prior"] - null["llf"] - null["log_prior"]
        assert table.statistic[item] == pytest.approx(2 * gain, abs=1e-3)


@pytest.mark.parametrize("method", ["eap", "map", "wle"])
def test_abilities(method):
    # mirt weights by the root of the information, which is Warm's weight only without guessing.
    model = fit("2pl" if method == "wle" else "3pl")
    ours, theirs = model.abilities(method)[:12], np.array(MIRT["abilities"][method])
    assert ours.ability.to_numpy() == pytest.approx(theirs[:, 0], abs=1e-3)
    if method != "wle":  # mirt takes the curvature of the weighted likelihood
        assert ours.se.to_numpy() == pytest.approx(theirs[:, 1], abs=1e-3)


def test_information():
    measurement = fit("3pl").measurement()
    test = information_curves(measurement, range(-3, 4))
    assert list(test.information) == pytest.approx(MIRT["information"], abs=1e-3)
    items = information_curves(measurement, range(-3, 4), by_item=True)
    assert list(items.groupby("ability").information.sum()) == pytest.approx(list(test.se**-2))
    assert len(information_curves(measurement)) == 161
