"""Item, person and facet fit where a table by total score does not hold."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import special

import eirm


@pytest.fixture(scope="module")
def ratings():
    """Rater R0 scores at random, and person 0 is scored the wrong way round."""
    rng = np.random.default_rng(1)
    frame = pd.MultiIndex.from_product([range(200), range(6), range(2)])
    frame = frame.to_frame(index=False, name=["id", "number", "turn"])
    rater = (frame["id"] + frame["turn"]) % 5
    eta = rng.normal(0, 1.5, 200)[frame["id"]] + frame["number"] / 2 - 1.25 + (rater - 2) / 3
    score = np.digitize(eta + rng.logistic(size=len(eta)), [-1, 1])
    score = np.where(rater == 0, rng.integers(3, size=len(eta)), score)
    score[:12] = np.repeat([2, 0], 6)
    return frame.assign(
        y=score, item=frame["number"].map("c{}".format), rater=rater.map("R{}".format)
    )


@pytest.fixture(scope="module")
def rated(ratings):
    return eirm.fit("y ~ 0 + item + step + rater + (1|id)", ratings, family="adjacent")


def test_an_erratic_rater_and_an_odd_person_stand_out(rated):
    infit = eirm.facet_fit(rated).table.loc["rater", "infit"]
    assert infit["R0"] > 1.15 > 1.05 > infit.drop("R0").max()
    assert eirm.person_fit(rated).table["lz_star"].idxmin() == 0


def test_mean_squares_are_those_of_a_dense_grid(rated, ratings):
    grid, scores = np.linspace(-5, 5, 201), np.arange(3)
    eta = rated.predict(effects="zero", scale="link").to_numpy()[:, None] + grid[:, None]
    p = special.softmax(np.cumsum(np.insert(eta, 0, 0, axis=2), axis=2), axis=2)
    y, sd = ratings["y"].to_numpy(), rated.varcorr()["sdcor"][0]
    log = np.log(p[np.arange(len(y)), :, y]).reshape(200, 12, -1).sum(axis=1)
    mass = np.repeat(special.softmax(log - (grid / sd) ** 2 / 2, axis=1), 12, axis=0)
    square, variance = (y[:, None] - p @ scores) ** 2, p @ scores**2 - (p @ scores) ** 2
    parts = pd.DataFrame([(mass * x).sum(axis=1) for x in (square, variance, square / variance)]).T
    for name, table in ("rater", eirm.facet_fit(rated).table), ("item", eirm.item_fit(rated).table):
        means = parts.groupby(ratings[name]).mean()
        assert_allclose(table["infit"], means[0] / means[1], atol=1e-4)
        assert_allclose(table["outfit"], means[2], atol=1e-4)


def test_the_map_has_thresholds_and_names_each_rater(rated):
    thresholds, steps = rated.thresholds()["c2"], rated.difficulties().loc["c2", "difficulty"]
    for step, ability in thresholds.items():
        chances = special.softmax(np.cumsum([0, *(ability - steps)]))
        assert chances[step:].sum() == pytest.approx(0.5)
    ax = eirm.plots.wright_map(rated, Figure().subplots())
    drawn = {
        marker: np.concatenate([own.get_ydata() for own in ax.lines if own.get_marker() == marker])
        for marker in "oD"
    }
    assert_allclose(drawn["o"], rated.thresholds())
    assert_allclose(drawn["D"], rated.facet_measures()["measure"])
    assert {text.get_text() for text in ax.texts} == {"rater", "R0", "R1", "R2", "R3", "R4"}


def test_routing_items_fit_unless_they_are_flat():
    rng = np.random.default_rng(1)
    easiness = np.r_[np.linspace(-1, 1, 8), np.linspace(0, 2, 10), np.linspace(-2, 0, 10)]

    def tested(slope, **options):
        eta = rng.normal(size=(2000, 1)) * np.r_[slope, np.ones(27)] + easiness
        scores = 1.0 * (rng.logistic(size=eta.shape) < eta)
        up = scores[:, :8].sum(axis=1) > 4
        scores[up, 8:18] = scores[~up, 18:] = np.nan
        model = eirm.fit_irt(eirm.Responses.from_wide(scores), "1pl")
        return eirm.item_fit(model, **options).table["pvalue_adj"].iloc[:8]

    assert (tested(1) > 0.05).all()
    assert (tested(1, method="s_x2") < 0.05).any()
    assert tested(0.4).iloc[0] < 1e-3
