"""R's output in this folder, and measurements with known curves to compare it with."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

import eirm
from eirm.inference.measurement import Measurement

FOLDER = Path(__file__).parent
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@cache
def responses(name):
    return eirm.Responses.from_wide(pd.read_csv(FOLDER / f"{name}.csv"))


def measurement(scores, slope, intercepts, *, sd=1.0, mean=0.0, n_params=None, **changes):
    """Generalized partial credit curves, exp(k slope ability + intercept k) for score k.

    `intercepts` is ([groups,] items, steps), with NaN past an item's highest score.
    """
    n_persons, n_items = scores.shape
    intercepts = np.array(intercepts, float, ndmin=3)
    max_scores = np.isfinite(intercepts[0]).sum(axis=1)
    padded = np.pad(np.nan_to_num(intercepts, nan=-np.inf), ((0, 0), (0, 0), (1, 0)))
    slopes = np.broadcast_to(slope, n_items)[:, None] * np.arange(padded.shape[2])
    fields = {
        "persons": pd.Index(map(str, range(n_persons))),
        "items": pd.Index([f"q{i + 1:02}" for i in range(n_items)]),
        "stored_scores": np.asarray(scores, np.int8),
        "max_scores": max_scores,
        "groups": pd.Index([f"g{g}" for g in range(len(padded))]),
        "group": np.zeros(n_persons, int),
        "prior_mean": np.full(n_persons, mean),
        "prior_sd": np.full(n_persons, sd),
        "weights": None,
        "difficulties": -padded[:, np.arange(n_items), max_scores] / (max_scores * slope),
        "n_item_params": np.zeros(n_items, int) if n_params is None else n_params,
        "probabilities": lambda t: special.softmax(
            slopes[..., None] * t + padded[..., None], axis=2
        ),
    }
    return Measurement(**fields | changes)


def mirt_measurement(scores, fit, model):
    """The curves that mirt estimated. It names a dichotomous item's intercept d, not d1."""
    table = pd.DataFrame(fit["intercepts"], columns=fit["intercept_names"], dtype=float)
    if "d" in table:
        table["d1"] = table.pop("d").fillna(table.get("d1", np.nan))
    n_params = table.count(axis=1).to_numpy() + (model != "Rasch")
    intercepts = table.sort_index(axis=1).to_numpy()
    return measurement(scores, np.array(fit["slope"]), intercepts, sd=fit["sd"], n_params=n_params)
