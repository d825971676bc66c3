"""SIBTEST and the other observed-score DIF methods."""

from functools import partial

import eirm
from benchmarks.harness import Case, Python, workloads

METHODS = ["sibtest", "crossing_sibtest", "mh", "std", "logistic"]

dif = partial(eirm.dif, group="group", reference="reference")
SETUP = "import mirt; group = persons['group'].to_numpy(str)"
SIBTEST = "mirt.sibtest_items(Y, group, focal_group='focal')"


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
        peers=[Python("mirt", SETUP, SIBTEST, "fit['beta']", target=5, tolerance=0.008)],
    ),
    Case(
        "sat, five observed-score methods purified, against SIBTEST alone",
        data=lambda: workloads.exam("sat"),
        ours=partial(dif, method=METHODS),
        # The peer only sets a time budget: purified betas are not its unpurified ones.
        peers=[Python("mirt", SETUP, SIBTEST, "[]", target=1 / 2)],
    ),
]
