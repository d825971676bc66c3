"""Q3 and item curves of models that are no matrix of scores on one ability."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.special import expit

import eirm


@pytest.fixture(scope="module")
def long():
    exam = eirm.simulate(600, 8, bundles=list("aabbccdd"), bundle_sd=1.8, seed=1).to_long()
    number = exam["item"].astype(str).str[-1].astype(int)
    raters = np.random.default_rng(1).choice(list("xyz"), len(exam))
    return exam.assign(rater=raters, passage=((number - 1) // 2).astype(str))


def test_q3_finds_the_passages_until_the_model_has_them(long):
    rated = eirm.q3(eirm.fit("response ~ 0 + item + rater + (1|person)", long))
    marked = rated.table[rated.table["dependent"]]
    assert sorted(marked["first"].str[-1] + marked["second"].str[-1]) == ["12", "34", "56", "78"]
    testlets = eirm.q3(eirm.fit("response ~ 0 + item + (1|person) + (1|person:passage)", long))
    assert testlets.table["q3"].abs().max() < 0.1
    assert testlets.mean == pytest.approx(0, abs=0.01)


def test_a_testlet_item_has_its_logistic_curve_over_the_observed_points(long):
    model = eirm.fit("response ~ 0 + item + (1|person) + (1|person:passage)", long)
    ax = eirm.plots.item_curves(model, Figure().subplots(), item="item3")
    easiness = model.params["item[item3]"]
    x, y = ax.lines[0].get_data()
    assert y == pytest.approx(expit(easiness + x), abs=0.015)
    x, y = np.asarray(ax.collections[0].get_offsets()).T
    assert y == pytest.approx(expit(easiness + x), abs=0.05)
