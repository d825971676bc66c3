"""Data that leave something infinite, aliased or unidentified, and input that is wrong."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import eirm
from eirm import DataError, EirmWarning, FormulaError, NotIdentifiedError, OptionError
from eirm.likelihood.adaptive.rules import NODE_COUNTS


def warned(pattern, *arguments, **options):
    with pytest.warns(EirmWarning, match=pattern) as caught:
        model = eirm.fit(*arguments, **options)
    assert caught[0].filename == __file__
    assert all(warning in str(model.summary()) for warning in model.warnings)
    return model


@pytest.mark.parametrize("random", ["(1|id)", "(1|id) + (1|school)"])
@pytest.mark.parametrize(("answer", "limit"), [(1, np.inf), (0, -np.inf)])
def test_an_item_that_everyone_gets_right_or_wrong(mixed, random, answer, limit):
    mixed.loc[mixed["item"] == "c", "y"] = answer
    model = warned(r"item\[c\].* infinite", f"y ~ 0 + item + ses + {random}", mixed)
    rest = eirm.fit(f"y ~ 0 + item + ses + {random}", mixed[mixed["item"] != "c"])
    assert model.converged
    assert model.params["item[c]"] == limit
    assert np.isnan([model.bse["item[c]"], model.pvalues["item[c]"]]).all()
    assert model.llf == pytest.approx(rest.llf, abs=1e-5)
    assert_allclose(model.params.drop("item[c]"), rest.params, atol=1e-5)
    assert_allclose(model.bse.drop("item[c]"), rest.bse, rtol=1e-4)
    assert_allclose(model.abilities("wle"), rest.abilities("wle"), atol=1e-4)
    assert (model.predict()[mixed["item"] == "c"] == answer).all()
    assert model.difficulties().loc["c", "difficulty"] == -limit
    with pytest.raises(NotIdentifiedError, match="not finite"):
        model.wald_test("item[c] = 0")


def test_the_reference_item_all_right_leaves_the_other_contrasts(mixed):
    mixed.loc[mixed["item"] == "a", "y"] = 1
    model = warned("'a'", "y ~ item + (1|id)", mixed)
    rest = eirm.fit("y ~ item + (1|id)", mixed[mixed["item"] != "a"])
    assert model.params.tolist() == [np.inf] + [-np.inf] * 7
    found = model.contrast("item[T.c] - item[T.b]").iloc[0]
    assert found["estimate"] == pytest.approx(rest.params["item[T.c]"], abs=1e-5)
    assert found["se"] == pytest.approx(rest.bse["item[T.c]"], rel=1e-4)


@pytest.mark.parametrize("item", ["S1WantCurse", "S3DoCurse"])
def test_an_item_that_all_of_one_group_gets_right(verbal, item):
    certain = (verbal["item"] == item) & (verbal["Gender"] == "M")
    verbal.loc[certain, "r2"] = "Y"
    model = warned(item, "r2 ~ item * Gender + (1|id)", verbal)
    rest = warned("aliased", "r2 ~ item * Gender + (1|id)", verbal[~certain])
    assert model.llf == pytest.approx(rest.llf, abs=1e-5)
    label = "Gender[T.M]" if item == "S1WantCurse" else f"item[T.{item}]:Gender[T.M]"
    assert model.params[label] == np.inf
    assert np.isfinite(model.params.iloc[:24]).all()
    low, high = model.contrast(label, method="profile").iloc[0][["ci_low", "ci_high"]]
    assert high == np.inf
    assert model.lr_test(f"{label} = {low}").pvalue == pytest.approx(0.05, abs=1e-4)


def test_a_whole_group_all_right(mixed):
    mixed.loc[mixed["group"] == "M", "y"] = 1
    model = warned("infinite", "y ~ half + group + (1|id)", mixed)
    rest = eirm.fit("y ~ half + (1|id)", mixed[mixed["group"] == "F"])
    assert model.params["group[T.M]"] == np.inf
    assert_allclose(model.params.iloc[:2], rest.params, atol=1e-5)
    assert model.abilities().iloc[1::2].isna().all(axis=None)


@pytest.mark.parametrize("nagq", [None, 1])
def test_a_continuous_covariate_that_separates_some_rows(mixed, nagq):
    mixed["dose"] = np.where(mixed["id"] % 6 == 0, np.abs(mixed["ses"]) + 0.5, 0)
    mixed.loc[mixed["dose"] > 0, "y"] = 1
    mixed["dose"] *= np.where(mixed["id"] % 12 == 0, -1, 1)
    mixed.loc[mixed["dose"] < 0, "y"] = 0
    model = warned("'dose' are infinite", "y ~ half + ses + dose + (1|id)", mixed, nagq=nagq)
    rest = eirm.fit("y ~ half + ses + (1|id)", mixed[mixed["dose"] == 0], nagq=nagq)
    assert model.params["dose"] == np.inf
    assert_allclose(model.params.drop("dose"), rest.params, atol=1e-4)
    assert_allclose(model.bse.drop("dose"), rest.bse, rtol=1e-3)


@pytest.mark.parametrize("formula", ["y ~ tell + (1|id)", "y ~ I(tell + time / 20) + (1|id)"])
def test_a_predictor_that_tells_the_response(mixed, formula):
    with pytest.raises(NotIdentifiedError, match="certainty"):
        eirm.fit(formula, mixed.assign(tell=mixed["y"]))


def test_a_level_with_only_zero_counts(mixed):
    mixed.loc[mixed["item"] == "b", "count"] = 0
    model = warned("infinite", "count ~ item + (1|id)", mixed, family="poisson")
    assert model.params["item[T.b]"] == -np.inf
    assert np.isfinite(model.params.drop("item[T.b]")).all()


def test_aliased_columns_are_dropped_from_the_right(mixed):
    mixed["level"] = 100 + (mixed["item"] > "d")
    model = warned(r"'item\[h\]' are aliased", "y ~ 0 + level + item + (1|id)", mixed)
    dummies = pd.get_dummies(mixed["item"], dtype=float)
    by_columns = "y ~ 0 + level + a + b + c + d + e + f + g + (1|id)"
    expected = eirm.fit(by_columns, mixed.join(dummies))
    assert_allclose(model.params, expected.params, atol=1e-4)
    assert model.aic == pytest.approx(expected.aic)
    with pytest.raises(NotIdentifiedError, match="aliased"):
        model.wald_test("item[h]")


def test_an_item_seen_by_one_group_only(mixed):
    unseen = (mixed["item"] == "d") & (mixed["group"] == "M")
    model = warned("item=d with group=M", "y ~ item * group + (1|id)", mixed[~unseen])
    assert "item[T.d]:group[T.M]" not in model.params
    assert model.predict(mixed).isna().tolist() == unseen.tolist()
    assert ("d", "M") not in model.difficulties().index


def test_disconnected_booklets(mixed):
    booklets = mixed[(mixed["item"] < "e") == (mixed["group"] == "F")]
    warned("2 disconnected sets.*not identified", "y ~ 0 + item + (1|id)", booklets)
    with pytest.warns(EirmWarning, match="disconnected"):
        model = warned(r"group\[T.M\]' are aliased", "y ~ 0 + item + group + (1|id)", booklets)
    assert len(model.params) == 8


def test_one_response_a_person(mixed):
    with pytest.raises(NotIdentifiedError, match="'row' has one response"):
        eirm.fit("y ~ item + (1|row)", mixed.assign(row=mixed.index))
    counts = eirm.fit("count ~ half + (1|row)", mixed.assign(row=mixed.index), family="poisson")
    assert counts.varcorr()["sdcor"][0] > 0.2


def test_only_perfect_and_zero_scores(mixed):
    with pytest.raises(NotIdentifiedError, match="perfect or a zero score"):
        eirm.fit("y ~ item + (1|id)", mixed.assign(y=mixed["id"] % 3 == 0))


def test_perfectly_ordered_responses_have_no_finite_variance(mixed):
    guttman = mixed.assign(y=mixed["id"] % 9 > mixed["item"].map("abcdefgh".index))
    with pytest.raises(NotIdentifiedError, match="without bound"):
        eirm.fit("y ~ item + (1|id)", guttman)


def test_too_few_nodes_are_not_called_converged(mixed, monkeypatch):
    monkeypatch.setitem(NODE_COUNTS, 1, (2, 3, 4))
    assert not warned("did not converge", "y ~ item + (1|id)", mixed).converged


@pytest.mark.parametrize("nagq", [None, 1])
def test_a_variance_of_zero_is_a_labelled_result(mixed, nagq):
    mixed["y"] = ((mixed.index + mixed["id"]) % 2).astype(int)
    model, plain = eirm.fit("y ~ ses + (1|id)", mixed, nagq=nagq), eirm.fit("y ~ ses", mixed)
    assert (model.converged, model.singular) == (True, True)
    assert model.varcorr().iloc[0][["sdcor", "status"]].tolist() == [0, "zero"]
    assert "Boundary (singular)" in str(model.summary())
    assert_allclose(model.bse, plain.bse, rtol=1e-5)
    assert eirm.anova(plain, model).tests[0].pvalue == pytest.approx(1)


@pytest.mark.parametrize("term", ["(0 + group|id)", "(1 + group|id)", "(1 + group||id)"])
def test_unidentified_covariances_cost_no_likelihood_and_no_parameter(mixed, term):
    model = warned("not identified", f"y ~ half + group + {term}", mixed)
    expected = eirm.fit("y ~ half + group + diag(0 + group|id)", mixed)
    assert model.aic == pytest.approx(expected.aic, abs=1e-4)
    table = model.varcorr()
    assert table.loc[table["status"] == "not identified", "sdcor"].isna().tolist().count(True)
    assert_allclose(model.abilities(), expected.abilities(), atol=1e-4)


def test_duplicate_rows_are_pointed_out(mixed):
    warned("2 rows are duplicates.*0 on a", "y ~ half + (1|id)", pd.concat([mixed, mixed[:2]]))


def test_item_codes_as_a_slope_are_pointed_out(mixed):
    mixed["item"] = mixed["item"].map("abcdefgh".index)
    warned(r"factor\(item\)", "y ~ item + (1|id)", mixed)
    assert eirm.fit("y ~ factor(item) + (1|id)", mixed).warnings == ()


def test_missing_values_are_dropped_once_and_counted(mixed):
    holes = mixed.assign(
        y=mixed["y"].mask(mixed.index < 5), ses=mixed["ses"].mask(mixed.index == 4)
    )
    holes.loc[10, "id"] = np.nan
    model = eirm.fit("y ~ item + scale(ses) + (1|id)", holes.assign(unused=np.nan))
    complete = eirm.fit("y ~ item + scale(ses) + (1|id)", holes.dropna())
    assert model.notes == ("Left out: 6 rows with missing values (y: 5, ses: 1, id: 1).",)
    assert model.nobs == len(mixed) - 6
    assert_allclose(model.params, complete.params)
    assert model.residuals().index.equals(holes.dropna().index)


@pytest.mark.parametrize(
    ("formula", "options", "error", "message"),
    [
        ("y ~ itme + (1|id)", {}, FormulaError, "'itme'.*'item'"),
        ("y ~ relevel(group, 'X') + (1|id)", {}, eirm.EirmError, "'X'"),
        ("y ~ item + (1|id", {}, FormulaError, r"\("),
        ("score ~ item + (1|id)", {}, DataError, "0, 1, 2"),
        ("y ~ item + (1|id)", {"nagq": 0}, OptionError, "nagq"),
        ("y ~ item + (1|id)", {"nagq": 2.5}, OptionError, "nagq"),
        ("y ~ 1 + (1|id) + (1|item)", {"nagq": 5}, OptionError, "one grouping factor"),
        ("y ~ 1 + (0 + third|id)", {"nagq": 99}, eirm.TooLargeError, "limit"),
        ("y ~ item + (1|id)", {"link": "log"}, OptionError, "link"),
        ("y ~ item + (1|id)", {"person": "who"}, OptionError, "'who'"),
        ("y ~ item + (1|id)", {"person_weights": np.ones(3)}, OptionError, "name of a column"),
        ("y ~ item + (1|id)", {"person_weights": "ses"}, DataError, "not negative"),
        ("y ~ item + (1|id)", {"person_weights": "hits"}, DataError, "varies within"),
        ("y ~ item + (1|id)", {"cluster": "item"}, DataError, "varies within"),
        ("y ~ 1 + (1|id) + (1|school)", {"cluster": "school"}, OptionError, "holds the persons"),
    ],
)
def test_bad_input_is_named(mixed, formula, options, error, message):
    with pytest.raises(error, match=message):
        eirm.fit(formula, mixed, **options)


def test_empty_data(mixed):
    with pytest.raises(DataError, match="no rows"):
        eirm.fit("y ~ item + (1|id)", mixed[:0])


def test_too_many_columns_are_refused_before_memory_is_taken():
    rows = np.arange(40_000)
    frame = pd.DataFrame({"y": rows % 2, "a": rows % 997, "b": rows % 991, "id": rows // 4})
    tracemalloc.start()
    with pytest.raises(eirm.TooLargeError, match="50,000"):
        eirm.fit("y ~ factor(a) * factor(b) + (1|id)", frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6


def test_an_all_right_item_with_a_slope_of_its_own(mixed):
    mixed.loc[mixed["item"] == "c", "y"] = 1
    model = warned("'c'", "y ~ 0 + item + item:ses + (1|id)", mixed)
    assert model.params["item[c]"] == np.inf
    assert np.isnan(model.params["item[c]:ses"])
    assert np.isfinite(model.params).sum() == 14


def test_separation_at_a_threshold_is_found_after_the_fit(mixed):
    mixed["dose"] = np.where(mixed["id"] % 4 == 0, mixed["ses"], 0) + 1.5
    moved = mixed["dose"] != 1.5
    mixed.loc[moved, "y"] = (mixed["dose"] > 1.5).astype(int)
    model = warned("infinite", "y ~ half + dose + (1|id)", mixed)
    rest = eirm.fit("y ~ half + (1|id)", mixed[~moved])
    assert model.params[["Intercept", "dose"]].tolist() == [-np.inf, np.inf]
    assert model.llf == pytest.approx(rest.llf, abs=1e-4)
    assert model.bse["half[T.odd]"] == pytest.approx(rest.bse["half[T.odd]"], rel=1e-3)


def test_two_factors_that_are_one(mixed):
    with pytest.raises(NotIdentifiedError, match="only the sum"):
        eirm.fit("y ~ half + (1|id) + (1|school/room)", mixed.assign(room="A"))


def test_a_group_variance_from_one_response_a_person(mixed):
    single = mixed[(mixed["group"] == "F") | ~mixed["id"].duplicated()]
    with pytest.raises(NotIdentifiedError, match=r"one response.* where 'group\[M\]'"):
        eirm.fit("y ~ group + diag(0 + group|id)", single)


@pytest.mark.parametrize("trials", [1e5, 1e7, 1e9])
def test_huge_counts_keep_their_errors(trials):
    rng = np.random.default_rng(1)
    effect = rng.normal(size=100)
    hits = rng.binomial(int(trials), 1 / (1 + np.exp(-effect.repeat(3))))
    frame = pd.DataFrame({"id": np.arange(300) // 3, "hits": hits, "misses": int(trials) - hits})
    model = eirm.fit("cbind(hits, misses) ~ 1 + (1|id)", frame)
    assert model.converged
    assert model.bse["Intercept"] == pytest.approx(effect.std() / 10, rel=2e-3)


def test_no_likelihood_ratio_between_families(mixed):
    counts = eirm.fit("y ~ half + (1|id)", mixed, family="poisson")
    comparison = eirm.anova(counts, eirm.fit("y ~ half + ses + (1|id)", mixed))
    assert comparison.tests == (None,)
    assert "different families" in comparison.notes[0]
