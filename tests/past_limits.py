"""Try an input past each stated limit with 2 GB of memory; print the outcome and its seconds."""

import sys
import time
import warnings
from functools import partial
from pathlib import Path
from tempfile import gettempdir

import numpy as np
import pandas as pd

import eirm
from eirm.inference.measurement import Measurement
from eirm.reporting import export

RASCH = "response ~ 0 + item + (1|person)"


def exam(n_persons, n_items, **options):
    return eirm.simulate(n_persons, n_items, seed=1, **options)


def rows(n, **levels):
    """Make a long frame with a 0/1 `y`, a continuous `x`, and factors with so many levels."""
    rng = np.random.default_rng(1)
    factors = {name: pd.Categorical(rng.permutation(n) % k) for name, k in levels.items()}
    return pd.DataFrame({"y": rng.integers(2, size=n), "x": rng.normal(size=n), **factors})


def bank(n_items):
    """Make a long frame in which each item has two right and two wrong answers."""
    row = np.arange(4 * n_items)
    item = pd.Categorical(row % n_items)
    return pd.DataFrame({"y": row // n_items % 2, "a": item, "id": row // 4})


def fit(formula, data, **options):
    return partial(eirm.fit, formula, data, **options)


def dif(responses, **options):
    return partial(eirm.dif, responses, "group", reference="reference", **options)


def sparse_frame():
    ids = np.arange(50_000)
    frame = pd.DataFrame({"person": ids, "item": ids, "response": ids % 2})
    return partial(eirm.Responses.from_long, frame, **{name: name for name in frame})


def measurement(n_items, n_groups):
    """Describe a fitted Rasch model, without the cost of fitting one so large."""

    def probabilities(abilities):
        right = np.tile(1 / (1 + np.exp(-abilities)), (n_groups, n_items, 1))
        return np.stack([1 - right, right], axis=2)

    responses = exam(n_groups * 2, n_items)
    return Measurement(
        persons=responses.persons,
        items=responses.items,
        groups=pd.RangeIndex(n_groups),
        stored_scores=responses.scores,
        max_scores=responses.max_scores,
        group=np.arange(n_groups * 2) // 2,
        prior_mean=np.zeros(n_groups * 2),
        prior_sd=np.ones(n_groups * 2),
        weights=None,
        probabilities=probabilities,
        difficulties=np.zeros((n_groups, n_items)),
        n_item_params=np.ones(n_items, int),
    )


def two_pl():
    m = measurement(4_000, 1)
    slopes = np.linspace(0.5, 2, 4_000)[:, None]

    def probabilities(abilities):
        right = 1 / (1 + np.exp(-slopes * abilities))
        return np.stack([1 - right, right], axis=1)[None]

    return Measurement(**vars(m) | {"probabilities": probabilities})


# Each makes its input and returns the call to be refused.
CASES = {
    "cells of a long frame": sparse_frame,
    "cells of a simulation": lambda: partial(eirm.simulate, 30_000_000, 100),
    "terms": lambda: fit("y ~ " + "*".join(f"I(x^{k})" for k in range(1, 31)), rows(100)),
    "fixed columns": lambda: fit("y ~ a*b + (1|id)", rows(100_000, a=2_000, b=500, id=900)),
    "non-zero entries": lambda: fit(
        "y ~ poly(x, 9)*C(a, contr.helmert) + (1|id)", rows(200_000, a=400, id=900)
    ),
    "effects on a factor": lambda: fit("y ~ (0 + a|id)", rows(100_000, a=2_000, id=900)),
    "nodes on an axis": lambda: fit(RASCH, exam(200, 5), nagq=1_000_000),
    "nodes in all": lambda: fit("y ~ (0 + a|id)", rows(5_000, a=8, id=100), nagq=25),
    "categories": lambda: fit(
        "z ~ x + (1|id)",
        rows(50_000, id=100).assign(z=np.arange(50_000) % 100),
        family="cumulative",
    ),
    "crossed effects": lambda: fit("y ~ (1|a) + (1|b)", rows(200_000, a=40_000, b=30_000)),
    "groups in dif": lambda: dif(exam(20_000, 10, groups=201), method="mh"),
    "groups times items": lambda: dif(exam(10_000, 500, groups=100)),
    "items in fit_irt": lambda: partial(eirm.fit_irt, exam(30, 30_000)),
    "errors of a bank": lambda: fit("y ~ 0 + a + (1|id)", bank(17_001)),
    "fixed columns with nagq": lambda: fit("y ~ 0 + a + (1|id)", bank(7_001), nagq=1),
    "levels with contrasts": lambda: fit("y ~ C(a, contr.sum) + (1|id)", bank(7_001)),
    "groups in fit_irt": lambda: partial(
        eirm.fit_irt, exam(20_000, 10, groups=201), group="group", reference="reference"
    ),
    "parameters in fit_irt": lambda: partial(
        eirm.fit_irt, exam(4_000, 300, groups=200), group="group", reference="reference", anchor=[1]
    ),
    "items in cfa": lambda: partial(eirm.cfa, exam(300, 20_000)),
    "items in scree": lambda: partial(eirm.scree, exam(300, 20_000)),
    "cells in scree": lambda: partial(eirm.scree, exam(200, 400, model="pcm", max_scores=40)),
    "groups in item_analysis": lambda: partial(eirm.item_analysis, exam(20_000, 5), "ability"),
    "curves": lambda: partial(eirm.person_fit, measurement(200, 2_000)),
    "items in S-X2": lambda: partial(eirm.item_fit, two_pl()),
    "rows in power": lambda: partial(eirm.power, n_persons=500, n_items=50, replications=10**7),
    "rows of a sheet": lambda: partial(
        export, pd.DataFrame({"x": np.zeros(2**20)}), Path(gettempdir()) / "never-written.xlsx"
    ),
}

if __name__ == "__main__":
    if sys.platform not in ("win32", "darwin"):  # these two cannot cap a process's address space
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))
    warnings.simplefilter("ignore", eirm.EirmWarning)
    for name, prepare in CASES.items():
        call, start, outcome = prepare(), time.process_time(), "accepted"
        try:
            call()
        except (eirm.EirmError, MemoryError) as error:
            is_memory = isinstance(error.__cause__, MemoryError)
            outcome = "out of memory" if is_memory else type(error).__name__
            print(f"{name}: {error}", file=sys.stderr)
        print(name, outcome, f"{time.process_time() - start:.2f}", sep="\t", flush=True)
