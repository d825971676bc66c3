import numpy as np
import pytest
from numpy.testing import assert_allclose

import eirm
from eirm import plots


def test_a_factor_gets_a_series_of_means_for_each_level_of_by(mixed, ax):
    model = eirm.fit("y ~ third * group + ses + (1|id)", mixed)
    plots.marginal_means(model, ax, term="third", by="group")
    expected = model.marginal_means("third", "group", scale="response").table["estimate"]
    assert_allclose([line.get_ydata() for line in ax.lines], expected.unstack())


def test_a_covariate_gets_a_curve(mixed, ax):
    model = eirm.fit("y ~ ses + (1|id)", mixed)
    x, y = plots.marginal_means(model, ax, scale="link").lines[0].get_data()
    assert_allclose(y, model.params["Intercept"] + model.params["ses"] * np.asarray(x))


@pytest.mark.parametrize("random", ["", "+ (1|item)"])
def test_the_lltm_shows_only_what_the_properties_explain(mixed, ax, random):
    model = eirm.fit(f"y ~ half + (1|id) {random}", mixed)
    rasch = model.update(". ~ 0 + item + (1|id)")
    x, y = plots.lltm(model, ax, rasch=rasch).lines[1].get_data()
    assert_allclose(x, rasch.params.mean() - rasch.params)
    assert_allclose(y, model.params["half[T.odd]"] * np.tile([-0.5, 0.5], 4))


def test_residuals_are_drawn_in_order_or_as_means(mixed, ax):
    model = eirm.fit("y ~ ses + (1|id)", mixed.assign(ses=mixed["ses"].mask(mixed.index < 5)))
    values = model.residuals("quantile", seed=1)
    assert_allclose(plots.residuals(model, ax, seed=1).lines[-1].get_ydata(), np.sort(values))
    drawn = plots.residuals(model, ax, against=mixed["item"], seed=1).lines[-1].get_ydata()
    assert_allclose(drawn, values.groupby(mixed["item"]).mean())
    with pytest.raises(eirm.OptionError, match="column of the fitted frame"):
        plots.residuals(model, ax, against="item")
