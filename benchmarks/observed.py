"""SIBTEST and the other observed-score DIF methods."""

from functools import partial

import eirm
from benchmarks.harness import Case, Python, workloads

METHODS = ["sibtest", "crossing_sibtest", "mh", "std", "logistic"]

dif = partial(eirm.dif, group="group", reference="reference")


def python_mirt(target: float, tolerance: float) -> Python:
    return Python(
        "mirt",
        setup="import mirt; group = persons['group'].to_numpy(str)",
        call="mirt.sibtest_items(Y, group, focal_group='focal')",
        answer="fit['beta']",
        target=target,
        tolerance=tolerance,
    )


def betas(result):
    return result.table.query("method == 'sibtest'")["beta_uni"].to_numpy()


CASES = [
    Case(
        "sat, SIBTEST",
        data=lambda: workloads.exam("sat"),
        ours=partial(dif, method="sibtest", anchor="all"),
        answer=betas,
        # Uncorrected, the betas are equal. Correcting, mirt leaves out the levels next to an empty
        # one and we keep them, which moves a beta by under half of its standard error.
        peers=[python_mirt(target=5, tolerance=0.008)],
    ),
    Case(
        "sat, five observed-score methods purified, against SIBTEST alone",
        data=lambda: workloads.exam("sat"),
        ours=partial(dif, method=METHODS),
        answer=betas,
        # Purifying moves each beta by the biased items' share of the matching score.
        peers=[python_mirt(target=1 / 2, tolerance=0.02)],
    ),
]
