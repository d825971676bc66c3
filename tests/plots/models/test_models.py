import numpy as np
import pytest
from scipy import special, stats

import eirm
from eirm import plots


def curves(ax):
    return [line.get_xydata().T for line in ax.lines if len(line.get_xdata()) > 20]


def observed(ax):
    return [np.asarray(points.get_offsets()).T for points in ax.collections]


def dots(ax):
    return np.vstack([line.get_xydata() for line in ax.lines if line.get_marker() == "o"]).T


def test_fitted_curve_is_the_models_and_the_points_show_dif(exam, model, ax):
    plots.item_curves(model, ax, item="item04", group=exam.person_properties["group"])
    easiness = model.params["item[item04]"]
    for x, y in curves(ax):
        assert y == pytest.approx(special.expit(x + easiness))
    reference, focal = ((y - special.expit(x + easiness)).mean() for x, y in observed(ax))
    assert reference > 0.03
    assert focal < -0.06


@pytest.mark.parametrize("kind", ["rasch", "pcm"])
def test_points_follow_a_true_model_even_on_five_items(kind, ax):
    exam = eirm.simulate(50_000, 5, model=kind, seed=1)
    model = eirm.fit("response ~ 0 + item:step + (1|person)", exam, family="adjacent")
    plots.item_curves(model, ax, item=exam.items[2], bins=12)
    x, y = observed(ax)[0]
    assert y == pytest.approx(np.interp(x, *curves(ax)[0]), abs=0.02)


def test_observed_points_are_weighted_means(exam, ax):
    frame = exam.to_wide().assign(w=1 + 4.0 * exam.scores[:, 3])
    responses = eirm.Responses.from_wide(frame, items=list(exam.items))
    options = {"reference": "M", "method": "mh", "anchor": "all", "person_weights": "w"}
    plots.item_curves(eirm.dif(responses, "group", **options), ax, item="item04", bins=10_000)
    own = frame[frame["group"] == "M"]
    total = own[list(exam.items)].sum(axis=1)
    means = (own["item04"] * own["w"]).groupby(total).sum() / own["w"].groupby(total).sum()
    means = means[total.value_counts().sort_index() >= 10]
    x, y = observed(ax)[0]
    assert x == pytest.approx(means.index.to_numpy() / 12 * 100, abs=0.05)
    assert y == pytest.approx(means.to_numpy())


def test_small_cells_and_groups_are_not_drawn(found, awkward, ax):
    plots.item_curves(found, ax, item="item04", min_persons=1500)
    assert [points.size for points in observed(ax)] == [0]
    plots.item_curves(awkward, ax, item="item06")
    assert ax.get_legend().get_texts()[1].get_text().endswith("too few responses")


def test_an_item_must_be_named(found, ax):
    with pytest.raises(eirm.OptionError, match="Name the item"):
        plots.item_curves(found, ax)
    with pytest.raises(eirm.OptionError, match="Did you mean 'item04'"):
        plots.item_curves(found, ax, item="Item04")


def test_densities_match_scipys(ax):
    exam = eirm.simulate(1000, 30, model="2pl", seed=1)
    model = eirm.fit_irt(exam, "2pl")
    x, y = curves(plots.abilities(model, ax))[0]
    expected = stats.gaussian_kde(model.abilities()["ability"], 0.9 * 1000**-0.2)(x)
    assert y == pytest.approx(expected, abs=1e-3)


def test_score_densities_keep_their_mass_within_the_scale(found, ax):
    for x, y in curves(plots.abilities(found, ax)):
        assert (x[0], x[-1], np.trapezoid(y, x)) == pytest.approx((0, 100, 1), abs=1e-4)


def test_groups_are_matched_by_person_not_by_position(exam, model, ax):
    group = exam.person_properties["group"]
    plots.abilities(model, ax, group=group.iloc[::-1])
    ability = model.abilities()["ability"]
    assert dots(ax)[0] == pytest.approx(ability[group == "M"].mean())
    by_name = plots.abilities(model, ax.figure.add_subplot(), group="group")
    assert dots(by_name) == pytest.approx(dots(ax))
    with pytest.raises(eirm.OptionError, match="person property 'grup'"):
        plots.abilities(model, ax, group="grup")
    for bad in (list(group), group.rename(index=lambda name: f"x{name}")):
        with pytest.raises(eirm.OptionError, match="group="):
            plots.abilities(model, ax, group=bad)


def test_wright_map_puts_difficulties_in_order(model, ax):
    expected = np.sort(model.difficulties()["difficulty"])
    places, heights = dots(plots.wright_map(model, ax))
    assert heights[np.argsort(places)] == pytest.approx(expected)


def test_information_is_the_rasch_sum(model, ax):
    x, y = curves(plots.information(model, ax))[0]
    p = special.expit(x[:, None] - model.difficulties()["difficulty"].to_numpy())
    assert y == pytest.approx((p * (1 - p)).sum(axis=1))


def test_coefficients_by_term(ax):
    model = eirm.fit("r2 ~ btype * mode + (1|id)", eirm.datasets.verbal_aggression())
    plots.coefficients(model, ax, terms=["btype:mode", "Intercept"])
    assert dots(ax)[0] == pytest.approx(model.params.iloc[[0, 4, 5]].to_numpy())
    with pytest.raises(eirm.OptionError, match="Did you mean 'btype'"):
        plots.coefficients(model, ax, terms="type")


def test_random_effects_in_order(ax):
    model = eirm.fit("r2 ~ (1|id) + (1|item)", eirm.datasets.verbal_aggression())
    expected = np.sort(model.ranef()["item"]["Intercept"])[::-1]
    assert dots(plots.ranef(model, ax))[0] == pytest.approx(expected)
    ax.clear()
    x, _ = curves(plots.ranef(model, ax, factor="id"))[0]
    assert x == pytest.approx(np.sort(model.ranef()["id"]["Intercept"])[::-1])


def test_scree_shows_the_leading_eigenvalues(exam, ax):
    result = eirm.scree(exam, replications=20)
    plots.scree(result, ax, factors=5)
    assert ax.lines[0].get_ydata() == pytest.approx(result.table["eigenvalue"].to_numpy()[:5])
    assert ax.get_xlabel() == "Factor (first 5 of 12)"
