import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import special

import eirm
from eirm import DataError, EirmWarning, NotIdentifiedError, OptionError, Responses, TooLargeError
from eirm.likelihood.grid import cohorts

GROUPS = {"group": "group", "reference": "reference"}


@cache
def exam(model="2pl"):
    return eirm.simulate(1200, 8, model=model, gap=-0.5, dif={"item2": -0.8}, seed=11)


@cache
def fit(model="2pl", **options):
    return eirm.fit_irt(exam(), model, **options)


def edited(change):
    frame = exam().to_wide().drop(columns="ability")
    change(frame)
    return Responses.from_wide(frame, "item*")


def test_1pl_is_the_rasch_model_of_fit():
    mixed, ours = eirm.fit("response ~ 0 + item + (1|person)", exam()), fit("1pl")
    assert (ours.llf, ours.aic, ours.bic) == pytest.approx((mixed.llf, mixed.aic, mixed.bic))
    assert list(ours.items.intercept) == pytest.approx(list(mixed.params), abs=1e-4)
    assert list(ours.items.b_se) == pytest.approx(list(mixed.bse), rel=1e-3)
    assert ours.abilities().to_numpy() == pytest.approx(mixed.abilities().to_numpy(), abs=1e-4)
    assert eirm.anova(mixed, fit()).tests[0].df == 7


def test_order_of_persons_and_items_changes_nothing():
    rng = np.random.default_rng(0)
    other = eirm.fit_irt(exam().select(rng.permutation(1200), rng.permutation(8)), **GROUPS)
    pd.testing.assert_frame_equal(other.items.sort_index(), fit(**GROUPS).items, atol=1e-5)
    assert other.likelihood.fingerprint == fit(**GROUPS).likelihood.fingerprint


def test_swapping_the_reference_rescales():
    first, second = fit(**GROUPS), fit(group="group", reference="focal")
    mean, sd = first.groups.loc["focal", ["mean", "sd"]]
    assert second.llf == pytest.approx(first.llf, abs=1e-4)
    assert list(second.items.b) == pytest.approx(list((first.items.b - mean) / sd), abs=1e-4)


def test_scaling_constant():
    normal, logistic = fit(scaling=1.7).items, fit().items
    assert list(1.7 * normal.a) == pytest.approx(list(logistic.a))
    assert list(-1.7 * normal.a * normal.b) == pytest.approx(list(normal.intercept))
    assert "D = 1.7" in repr(fit(scaling=1.7))


def test_b_free_in_all_items_is_centred_and_equals_one_anchored_b():
    centred = fit(**GROUPS, free="b")
    anchored = fit(**GROUPS, free="b", anchor="item1")
    delta, other = centred.differences().delta_b, anchored.differences().delta_b
    assert centred.llf == pytest.approx(anchored.llf, abs=1e-4)
    assert delta.mean() == pytest.approx(0, abs=1e-5)
    assert list(delta.iloc[1:] - delta.iloc[0]) == pytest.approx(list(other), abs=1e-3)
    assert eirm.anova(fit(**GROUPS), centred).tests[0].df == 7
    wald = centred.wald_test(
        "b[item2, reference] - b[item2, focal] = b[item1, reference] - b[item1, focal]"
    )
    row = anchored.differences().loc["focal", "item2"]
    assert wald.statistic == pytest.approx((row.delta_b / row.delta_b_se) ** 2, rel=1e-3)


@pytest.mark.filterwarnings("ignore::eirm.EirmWarning")
def test_an_item_at_chance_in_one_group_does_not_drag_the_centring():
    options = {"model": "3pl", "groups": 0.3, "gap": -0.8, "dif": {"item05": -1.0}, "seed": 1}
    model = eirm.fit_irt(eirm.simulate(4000, 20, **options), "3pl", **GROUPS, free="b")
    assert model.groups["mean"]["focal"] == pytest.approx(-0.8, abs=0.2)


def test_a_free_slope_keeps_b_equal():
    row = eirm.fit_irt(exam(), **GROUPS, free={"item2": "a"}).differences().iloc[0]
    assert row.delta_b == 0
    assert row.delta_a_se > 0


def test_fixed_items_carry_their_scale_to_new_persons():
    both = fit(**GROUPS)
    focal = exam().select(persons=np.asarray(exam().groups("group") == "focal"))
    linked = eirm.fit_irt(focal, fixed=both.items)
    assert list(linked.params) == pytest.approx(list(both.params.iloc[-2:]), abs=1e-4)
    assert linked.items.a_se.isna().all()
    assert eirm.fit_irt(exam(), "3pl", fixed={"c": 0}, priors=None).llf == pytest.approx(fit().llf)


def test_default_guessing_prior_follows_the_options():
    answers = pd.DataFrame(np.where(exam("3pl").scores == 1, "A", "B")).add_prefix("q")
    keyed = Responses.from_wide(answers, key="A" * 8, options="ABCD")
    assert eirm.fit_irt(keyed, "3pl").likelihood.priors.endswith("c ~ Beta(6, 16)")


def test_whole_weights_give_the_estimates_of_repeated_persons():
    frame = exam().to_wide().assign(weight=np.arange(1200) % 3)
    weighted = eirm.fit_irt(Responses.from_wide(frame, "item*"), person_weights="weight")
    frame = frame.loc[frame.index.repeat(frame.weight)].reset_index(drop=True)
    repeated = eirm.fit_irt(Responses.from_wide(frame, "item*"))
    assert list(weighted.params) == pytest.approx(list(repeated.params), abs=1e-4)


def test_clusters_of_copies_give_the_errors_of_the_originals():
    frame = exam().to_wide().assign(source=np.arange(1200))
    once, twice = (
        eirm.fit_irt(
            Responses.from_wide(pd.concat([frame] * n, ignore_index=True), "item*"),
            cluster="source",
        )
        for n in (1, 2)
    )
    assert list(twice.bse) == pytest.approx(list(once.bse), rel=1e-4)
    assert list(once.bse) == pytest.approx(list(fit().bse), rel=0.15)


def test_new_persons_with_some_of_the_items():
    model = fit(**GROUPS)
    some = exam().select(persons=[5, 900], items=list(exam().items[::-1]))
    pd.testing.assert_frame_equal(
        model.abilities("wle", some), model.abilities("wle").iloc[[5, 900]]
    )
    blank = Responses.from_wide(pd.DataFrame({"item1": [np.nan, 1], "group": "focal"}), ["item1"])
    prior = model.groups.loc["focal", ["mean", "sd"]]
    assert list(model.abilities(data=blank).iloc[0]) == list(prior)
    with pytest.raises(DataError, match="no item 'x'"):
        model.abilities(data=Responses.from_wide([[1], [0]], ["x"]))


def test_result_pickles_renders_and_simulates():
    model = pickle.loads(pickle.dumps(fit(**GROUPS)))
    assert "<table" in model._repr_html_()
    again = eirm.fit_irt(eirm.simulate(model, seed=1), **GROUPS)
    assert (abs(again.params - model.params) < 4 * model.bse).all()


def test_degenerate_items_are_named_and_change_nothing_else():
    def change(frame):
        frame["item9"], frame["item10"], frame["item11"] = 1, 0, np.nan

    with pytest.warns(EirmWarning, match="All right: 'item9'.*'item10'.*'item11'"):
        model = eirm.fit_irt(edited(change))
    assert list(model.items.b[8:]) == pytest.approx([-np.inf, np.inf, np.nan], nan_ok=True)
    assert model.items.a[8:].isna().all()
    assert model.llf == pytest.approx(fit().llf)
    assert model.abilities().to_numpy() == pytest.approx(fit().abilities().to_numpy())


@pytest.mark.parametrize(("model", "words"), [("2pl", "negative"), ("3pl", "keeps its slope")])
def test_a_miskeyed_item_is_named(model, words):
    def change(frame):
        frame["item4"] = 1 - frame["item4"]

    with pytest.warns(EirmWarning, match="item4"):
        assert words in eirm.fit_irt(edited(change), model).items.status["item4"]


def test_a_flat_slope_and_guessing_at_zero_are_named():
    def change(frame):
        frame["item9"] = np.random.default_rng(1).integers(0, 2, 1200)

    with pytest.warns(EirmWarning, match="item9"):
        assert eirm.fit_irt(edited(change)).items.status["item9"] == "slope near zero"
    with pytest.warns(EirmWarning, match="Guessing at its bound"):
        items = eirm.fit_irt(exam(), "3pl", priors=None).items
    assert list(items.c == 0) == list(items.c_se.isna()) == list(items.status != "ok")


def test_persons_without_a_group_are_counted():
    def change(frame):
        frame.loc[frame.index[:7], "group"] = np.nan

    model = eirm.fit_irt(edited(change), **GROUPS)
    assert model.n_persons == 1193
    assert "7 persons with no group" in repr(model)


def test_what_is_not_identified_is_refused():
    def disconnect(frame):
        focal = frame.group == "focal"
        frame.loc[focal, "item1":"item4"] = frame.loc[~focal, "item5":"item8"] = pd.NA

    with pytest.raises(NotIdentifiedError, match="anchor"):
        eirm.fit_irt(edited(disconnect), **GROUPS)
    with pytest.raises(NotIdentifiedError, match="anchor"):
        eirm.fit_irt(exam(), **GROUPS, free="ab")
    with pytest.raises(NotIdentifiedError, match="three items"):
        eirm.fit_irt(exam().select(items=[0, 1]))
    with pytest.raises(NotIdentifiedError, match="several"):
        eirm.fit_irt(exam().select(items=[0]), "1pl")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"model": "4pl"}, "'3pl'"),
        ({"group": "group"}, "reference"),
        ({"group": "group", "reference": "refrence"}, "Did you mean"),
        ({"anchor": ["item1"]}, "group="),
        (GROUPS | {"free": "c"}, "2PL parameter 'c'"),
        (GROUPS | {"anchor": "item1", "free": {"item1": "b"}}, "both"),
        ({"model": "3pl", "fixed": {"c": 1.2}}, "fixed c"),
        ({"priors": {"a": (0, -1)}}, "positive SD"),
        ({"priors": "bilog"}, "mapping"),
        ({"scaling": 0}, "scaling"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(OptionError, match=words):
        eirm.fit_irt(exam(), **options)


def test_bad_data():
    with pytest.raises(DataError, match="from_wide"):
        eirm.fit_irt(exam().to_wide())
    with pytest.raises(DataError, match="gpcm"):
        eirm.fit_irt(eirm.simulate(50, 3, model="pcm", seed=1))
    with pytest.raises(DataError, match="both right and wrong"):
        eirm.fit_irt(Responses.from_wide(np.ones((5, 3), int)))
    with pytest.raises(TooLargeError, match="items"):
        eirm.fit_irt(eirm.simulate(4, 25_001, seed=1))


def test_a_step_has_an_infinite_slope_and_still_scores_persons():
    frame = exam().to_wide()[:300].filter(like="item")
    with pytest.warns(EirmWarning, match="without bound: 'item1', 'copy'"):
        model = eirm.fit_irt(Responses.from_wide(frame.assign(copy=frame["item1"])))
    assert list(model.items.loc["copy", ["a", "slope"]]) == [np.inf, np.inf]
    assert np.isnan(model.items.intercept["copy"])
    above = model.abilities()["ability"] > model.items.b["copy"]
    assert list(above) == list(frame["item1"] == 1)


def test_an_sd_of_zero_is_named():
    with pytest.warns(EirmWarning, match="SD of ability is estimated as zero"):
        model = eirm.fit_irt(Responses.from_wide(np.tile(np.eye(4, dtype=int), (20, 1))), "1pl")
    assert "estimated as zero" in repr(model)


def test_a_group_without_weight_is_named():
    responses = edited(lambda frame: frame.insert(0, "w", 1.0 * (frame["group"] == "reference")))
    with pytest.raises(DataError, match="Nobody is left in group 'focal'"):
        eirm.fit_irt(responses, **GROUPS, person_weights="w")


@pytest.mark.parametrize(("n_items", "model", "sd"), [(300, "2pl", 1.0), (5, "1pl", 6.0)])
@pytest.mark.filterwarnings("ignore::eirm.EirmWarning")
def test_log_likelihood_matches_a_dense_integral(n_items, model, sd):
    drawn = eirm.simulate(250, n_items, model=model.replace("1pl", "rasch"), sd=sd, seed=2)
    fitted, z = eirm.fit_irt(drawn, model), np.linspace(-10, 10, 2001)
    items, spread = fitted.items, fitted.groups.sd.iloc[0]
    eta = np.outer(items.slope, z * spread) + items.intercept.to_numpy()[:, None]
    log = drawn.scores @ special.log_expit(eta) + (1 - drawn.scores) @ special.log_expit(-eta)
    exact = np.log(np.exp(log) @ special.softmax(-(z**2) / 2)).sum()
    assert fitted.converged
    assert fitted.llf == pytest.approx(exact, abs=1e-4)


def test_a_large_sample_is_approached_on_a_part_and_ends_at_the_same_maximum(monkeypatch):
    drawn = eirm.simulate(3000, 32, model="3pl", gap=-0.5, seed=5)
    whole = eirm.fit_irt(drawn, "3pl", **GROUPS)
    monkeypatch.setattr(cohorts, "_SUBSAMPLE", 600)
    monkeypatch.setattr(cohorts, "_SUBSAMPLE_PER_TYPE", 100)
    by_parts = eirm.fit_irt(drawn, "3pl", **GROUPS)
    assert by_parts.record.evaluations != whole.record.evaluations
    assert list(by_parts.params) == pytest.approx(list(whole.params), abs=1e-4)
    assert list(by_parts.bse) == pytest.approx(list(whole.bse), rel=1e-4)


def test_tests_and_intervals_are_those_of_fit():
    free = eirm.fit_irt(exam(), **GROUPS, free={"item2": "b"})
    equal = "intercept[item2, reference] = intercept[item2, focal]"
    by_fits = eirm.anova(fit(**GROUPS), free).tests[0].statistic
    assert free.lr_test(equal).statistic == pytest.approx(by_fits, abs=1e-4)
    assert free.contrast(equal)["z"].item() ** 2 == pytest.approx(free.wald_test(equal).statistic)
    ends = free.conf_int().loc["sd[focal]"]
    assert ends.ci_high - ends.ci_low == pytest.approx(3.92 * free.groups.sd_se["focal"], rel=1e-3)
    assert free.pvalues["mean[focal]"] < 1e-6
    assert list(free.to_frame().index) == list(free.params.index)


def test_a_likelihood_ratio_under_priors_is_that_of_the_posterior():
    shared = eirm.fit_irt(exam("3pl"), "3pl", **GROUPS)
    free = eirm.fit_irt(exam("3pl"), "3pl", **GROUPS, free={"item2": "b"})
    tested = free.lr_test("intercept[item2, reference] = intercept[item2, focal]")
    assert tested.statistic == pytest.approx(eirm.anova(shared, free).tests[0].statistic, abs=1e-3)


def test_1pl_predicts_and_has_the_residuals_of_fit():
    mixed, ours = eirm.fit("response ~ 0 + item + (1|person)", exam()), fit("1pl")
    for effects in ("conditional", "marginal", "zero"):
        theirs = mixed.predict(effects=effects)
        pd.testing.assert_series_equal(ours.predict(effects=effects), theirs, atol=1e-4)
        assert list(ours.predict(exam(), effects=effects)) == pytest.approx(list(theirs), abs=1e-4)
    pd.testing.assert_series_equal(ours.residuals(), mixed.residuals(), atol=1e-4)
    assert ours.simulate(3, seed=1).shape == mixed.simulate(3, seed=1).shape


def test_a_parameter_at_its_bound_has_no_error():
    with pytest.warns(EirmWarning, match="Guessing at its bound"):
        model = eirm.fit_irt(exam(), "3pl", priors=None)
    at_zero = model.params.index[model.params == 0]
    assert list(model.bse.index[model.bse.isna()]) == list(at_zero)
    with pytest.raises(NotIdentifiedError, match="end of its range"):
        model.wald_test(f"{at_zero[0]} = 0.2")


def test_persons_without_a_response_get_their_groups_distribution():
    def change(frame):
        frame.loc[frame.index[-2:], "item1":"item8"] = pd.NA

    model = eirm.fit_irt(edited(change), **GROUPS)
    group = exam().groups("group")[-1]
    assert model.n_persons == 1198
    assert list(model.abilities().iloc[-1]) == list(model.groups.loc[group, ["mean", "sd"]])
    assert model.abilities("wle").iloc[-1].isna().all()
    assert len(model.residuals()) == model.nobs == 1198 * 8


def test_only_the_columns_in_use_must_be_constant_within_persons():
    long = eirm.datasets.verbal_aggression()
    long = long[long["item"].isin(["S1WantCurse", "S2WantCurse"])]
    names = {"person": "id", "response": "r2"}
    model = eirm.fit_irt(long, "1pl", **names)
    assert model.llf == eirm.fit_irt(long[["id", "item", "r2"]], "1pl", **names).llf
    assert len(model.abilities(data=long)) == 316
    for used in ({"group": "resp", "reference": "no"}, {"cluster": "resp"}):
        with pytest.raises(eirm.EirmError, match="resp"):
            eirm.fit_irt(long, "1pl", **names, **used)
