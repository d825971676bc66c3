from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import eirm
from eirm import OptionError

LLTM = "r2 ~ btype * mode + situ + Gender + Anger + (1|id) + (1|item)"
COLUMNS = ["estimate", "se", "ci_low", "ci_high"]


def assert_table(table, expected, columns=COLUMNS):
    for column in columns:
        assert_allclose(table[column], expected[column], rtol=0, atol=1e-4, err_msg=column)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("link", {"terms": "mode", "by": "btype"}),
        ("response", {"terms": "mode", "by": "btype", "scale": "response"}),
        ("proportional", {"terms": "btype", "weights": "proportional"}),
        ("at", {"terms": "Anger", "at": {"Anger": [15, 25], "situ": "self"}}),
    ],
)
def test_means_match_emmeans(laplace, from_r, name, options):
    assert_table(laplace(LLTM).marginal_means(**options).table, from_r[name])


def test_means_averaged_as_probabilities_match_emmeans(laplace, from_r):
    means = laplace(LLTM).marginal_means("btype:mode", scale="response", average="response")
    assert_table(means.table, from_r["averaged_on_response"], COLUMNS[:2])


@pytest.mark.parametrize("adjust", ["tukey", "holm", "bonferroni", "none"])
def test_pairs_match_emmeans(laplace, from_r, adjust):
    table = laplace(LLTM).marginal_means("btype", by="mode").pairs(adjust).table
    assert table.index[0] == ("want", "curse - scold")
    assert_table(table, from_r[f"pairs_{adjust}"], [*COLUMNS, "pvalue"])


def test_differences_in_probability_match_emmeans(laplace, from_r):
    means = laplace(LLTM).marginal_means("btype", by="mode", scale="response")
    assert_table(means.pairs("none").table, from_r["pairs_response"], [*COLUMNS, "pvalue"])


def test_other_families_match_emmeans(laplace, from_r):
    probit = laplace("y ~ length + ses + (1|id)", "school", link="probit")
    means = probit.marginal_means("ses", at={"ses": [-1, 1]}, scale="response")
    assert_table(means.table, from_r["probit"])
    counts = laplace("count ~ length + group + (1|id)", "school", family="poisson")
    assert_table(counts.marginal_means("group", scale="response").table, from_r["counts"])
    graded = laplace("resp ~ btype + mode + (1|id)", family="cumulative")
    scores = graded.marginal_means("btype", scale="response", average="response").table
    assert_table(
        scores.assign(estimate=scores["estimate"] + 1), from_r["expected_score"], COLUMNS[:2]
    )
    assert_table(graded.marginal_means("btype").pairs("none").table.loc[1], from_r["ordered_pairs"])


def test_a_population_rate_allows_for_the_error_of_the_variance(laplace, from_r):
    model = laplace("r2 ~ Gender + Anger + (1|id)")
    means = model.marginal_means("Gender", scale="response", effects="marginal")
    assert_table(means.table.loc["M"], from_r["population_rate"], COLUMNS[:2])


def test_marginal_effects_match_integration_in_r(laplace, from_r, verbal):
    model = laplace("r2 ~ Gender + Anger + (1|id)")
    table = model.marginal_effects().table
    assert_table(table.loc["Gender", "M - F"], from_r["effect_of_gender"], COLUMNS[:2])
    assert_table(table.loc["Anger", "slope"], from_r["effect_of_anger"], COLUMNS[:2])
    men = model.marginal_effects("Anger", data=verbal[verbal["Gender"] == "M"]).table
    assert_allclose(model.marginal_effects("Anger", by="Gender").table.iloc[1:], men, rtol=1e-5)
    on_link = model.marginal_effects("Anger", scale="link").table
    assert_allclose(on_link, model.contrast("Anger"), rtol=1e-6)


def test_means_depend_on_neither_coding_nor_row_order(mixed):
    plain = eirm.fit("y ~ item * group + ses + (1|id)", mixed)
    other = eirm.fit(
        "y ~ 0 + relevel(group, 'M') * C(item, contr.sum) + scale(ses) + (1|id)",
        mixed.sample(frac=1, random_state=1),
    )
    for model in (plain, other):
        assert model.marginal_means("group").table.index.tolist() == ["F", "M"]
    assert_allclose(
        other.marginal_means("group").table, plain.marginal_means("group").table, atol=1e-4
    )
    assert_allclose(
        other.marginal_effects("ses").table, plain.marginal_effects("ses").table, atol=1e-4
    )


def test_wide_data_give_what_long_data_give():
    exam = eirm.simulate(200, 5, seed=1)
    formula = "response ~ item + group * ability + (1|person)"
    wide, long = eirm.fit(formula, exam), eirm.fit(formula, exam.to_long())
    for member, options in [
        ("marginal_means", {"weights": "proportional"}),
        ("marginal_effects", {}),
    ]:
        tables = [getattr(m, member)("item", by="group", **options).table for m in (wide, long)]
        assert_allclose(*tables, atol=1e-4)


def test_sampling_weights_count_as_copies(mixed):
    copies = pd.concat(
        mixed[mixed["w"] > k].assign(id=lambda d, k=k: d["id"] + 100 * k) for k in range(3)
    )
    weighted = eirm.fit("y ~ half * ses + (1|id)", mixed, person_weights="w")
    copied = eirm.fit("y ~ half * ses + (1|id)", copies)
    for member in ("marginal_means", "marginal_effects"):
        tables = [getattr(model, member)("half").table["estimate"] for model in (weighted, copied)]
        assert_allclose(*tables, atol=1e-4)


def test_an_item_property_follows_its_items(mixed):
    with pytest.warns(eirm.EirmWarning, match="aliased"):
        model = eirm.fit("y ~ item + half + (1|id)", mixed)
    easiness = eirm.fit("y ~ 0 + item + (1|id)", mixed).params.to_numpy()
    expected = [easiness[1::2].mean(), easiness[::2].mean()]
    assert_allclose(model.marginal_means("half").table["estimate"], expected, atol=1e-4)


def test_what_cannot_be_estimated_is_no_number(mixed):
    unseen = (mixed["item"] == "d") & (mixed["group"] == "M")
    with pytest.warns(eirm.EirmWarning, match="aliased"):
        means = eirm.fit("y ~ item * group + (1|id)", mixed[~unseen]).marginal_means("group")
    assert means.table.isna().all(axis=1).tolist() == [False, True]
    assert means.pairs().table.isna().all(axis=None)
    assert "no say" in str(means)
    with pytest.warns(eirm.EirmWarning, match="infinite"):
        model = eirm.fit(
            "y ~ item + group + (1|id)", mixed.assign(y=mixed["y"] | (mixed["item"] == "c"))
        )
    assert (model.marginal_means("group").table["estimate"] == np.inf).all()
    assert model.marginal_means("group", scale="response").table["ci_high"].lt(1).all()
    certain = model.marginal_means("item", scale="response").table.loc["c"]
    assert certain["estimate"] == 1
    assert certain[COLUMNS[1:]].isna().all()


@pytest.mark.parametrize("family", ["adjacent", "cumulative"])
def test_categories_are_averages_of_predictions(mixed, family):
    mixed.loc[mixed["item"] == "a", "score"] = mixed["y"]
    with_steps = eirm.fit("score ~ 0 + item:step + group + (1|id)", mixed, family=family)
    rows = pd.DataFrame(product("abcdefgh", "FM"), columns=["item", "group"])
    predicted = with_steps.predict(rows, effects="marginal", scale="categories")
    means = with_steps.marginal_means("group", scale="categories", effects="marginal").table
    assert_allclose(means["estimate"].unstack("score"), predicted.groupby(rows["group"]).mean())
    with pytest.raises(OptionError, match="different lengths"):
        with_steps.marginal_means("group", scale="response", average="link")


def test_a_model_without_predictors_has_one_mean(mixed):
    model = eirm.fit("y ~ 1 + (1|id)", mixed)
    assert_allclose(model.marginal_means().table.iloc[0, :2], [*model.params, *model.bse])


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda m: m.marginal_means("gruop"), "Did you mean 'group'"),
        (lambda m: m.marginal_means("group", at={"group": "X"}), "level of group"),
        (lambda m: m.marginal_means("group", at={"ses": "high"}), "finite numbers"),
        (lambda m: m.marginal_means("group", effects="conditional"), "marginal"),
        (lambda m: m.marginal_means("ses").pairs(), "several"),
        (lambda m: m.marginal_means("group").pairs("fdr"), "holm"),
        (lambda m: m.marginal_effects("time"), "jumps"),
        (lambda m: m.predict(interval=95), "0.95"),
    ],
)
def test_bad_input_is_named(mixed, call, words):
    with pytest.raises(OptionError, match=words):
        call(eirm.fit("y ~ group + ses + I(time > 0)", mixed))


@pytest.mark.parametrize("family", ["binomial", "cumulative"])
def test_many_rows_read_from_a_table_what_few_integrate(family):
    frame = eirm.datasets.verbal_aggression().head(1500)
    left = "r2 ~" if family == "binomial" else "resp ~ step +"
    model = eirm.fit(f"{left} Anger + (1|id)", frame, family=family)
    rows = pd.DataFrame({"Anger": np.append(np.linspace(-40, 80, 5000), 1e5)})
    many, few = (model.predict(r, effects="marginal", interval=0.9) for r in (rows, rows[::100]))
    assert_allclose(many[::100][["estimate", "se"]], few[["estimate", "se"]], atol=1e-6)


def test_effects_from_a_responses_with_schools_are_those_from_its_long_frame():
    exam = eirm.simulate(120, 5, seed=1)
    persons = exam.person_properties.assign(school=np.arange(120) % 6)
    exam = eirm.Responses.from_wide(exam.to_wide()[exam.items], person_properties=persons)
    formula = "response ~ 0 + item + group + (1|person) + (1|school)"
    wide, long = (eirm.fit(formula, d).marginal_effects("group") for d in (exam, exam.to_long()))
    assert wide.table.to_numpy() == pytest.approx(long.table.to_numpy(), abs=1e-4)
