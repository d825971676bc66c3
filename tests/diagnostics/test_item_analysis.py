import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference.checks.expected import EXPECTED, responses
from scipy import stats

import eirm

from_wide = eirm.Responses.from_wide


@pytest.mark.parametrize("name", ["binary", "graded", "sparse"])
def test_matches_mirt(name):
    result, theirs = eirm.item_analysis(responses(name)), EXPECTED[name]["classical"]
    test = {
        "mean": "mean_total.score",
        "sd": "sd_total.score",
        "alpha": "alpha",
        "sem": "SEM.alpha",
    }
    assert_allclose(result.table[list(test)].iloc[0], [theirs[key] for key in test.values()])
    items = {"n": "N", "mean": "mean", "sd": "sd", "item_total": "total.r"}
    items |= {"item_rest": "total.r_if_rm", "alpha_if_deleted": "alpha_if_rm"}
    for ours, key in items.items():
        assert_allclose(result.items[ours], theirs["items"][key])


def test_groups_match_scipy_and_their_own_analysis():
    exam = eirm.simulate(500, 10, groups=0.3, gap=-0.5, seed=1)
    result = eirm.item_analysis(exam, "group", reference="reference")
    focal, totals = np.asarray(exam.groups("group") == "focal"), exam.scores.sum(axis=1)
    a, b = totals[focal], totals[~focal]
    welch, row = stats.ttest_ind(a, b, equal_var=False), result.comparisons.iloc[0]
    assert (row["group"], row["versus"]) == ("focal", "reference")
    assert_allclose([row["t"], row["df"], row["pvalue"]], [welch[0], welch.df, welch[1]])
    assert_allclose(row["cohens_d"], stats.ttest_ind(a, b)[0] * np.sqrt(1 / len(a) + 1 / len(b)))
    shape = [stats.skew(a, bias=False), stats.kurtosis(a, bias=False)]
    assert_allclose(result.table.loc["focal", ["skewness", "kurtosis"]], shape)
    alone = eirm.item_analysis(exam.select(focal))
    assert_allclose(result.table.loc["focal"], alone.table.iloc[0])
    pd.testing.assert_frame_equal(result.items_by_group.loc["focal"], alone.items)
    swapped = eirm.item_analysis(exam, "group", reference="focal").comparisons
    assert_allclose(swapped["cohens_d"], -row["cohens_d"])


def test_alpha_interval_inverts_the_analysis_of_variance():
    exam = responses("graded")
    y, (n, k) = exam.scores.astype(float), exam.scores.shape
    error = ((y - y.mean(axis=0) - y.mean(axis=1)[:, None] + y.mean()) ** 2).sum() / (k - 1)
    f = k * n * y.mean(axis=1).var() / error
    ends = eirm.item_analysis(exam).table[["alpha_low", "alpha_high"]].iloc[0]
    assert_allclose(stats.f.cdf(f * (1 - ends), n - 1, (n - 1) * (k - 1)), [0.975, 0.025])


def test_missing_responses_use_each_items_own_respondents():
    exam = responses("missing")
    items = eirm.item_analysis(exam).items
    scores = pd.DataFrame(exam.scores, columns=exam.items).where(exam.scores >= 0)
    possible = scores.notna() * exam.max_scores
    assert_allclose(items["difficulty"], scores.mean() / exam.max_scores)
    assert_allclose(items["item_total"], scores.corrwith(scores.sum(axis=1) / possible.sum(axis=1)))
    for item in exam.items:
        rest = scores.drop(columns=item).sum(axis=1) / possible.drop(columns=item).sum(axis=1)
        assert_allclose(items.loc[item, "item_rest"], scores[item].corr(rest))
    without = eirm.item_analysis(exam.select(items=list(exam.items[1:]))).table["alpha"]
    assert_allclose(items["alpha_if_deleted"].iloc[0], without)


def test_alpha_of_booklets_is_that_of_one_booklet():
    booklets = eirm.item_analysis(eirm.simulate(8000, 40, easiness=0, booklets=8, seed=1))
    one = eirm.item_analysis(eirm.simulate(8000, 10, easiness=0, seed=2))
    assert_allclose(booklets.table[["alpha", "sem"]], one.table[["alpha", "sem"]], atol=0.02)
    assert "different items" in booklets.notes[0]


def test_omit_and_not_reached_rates_are_of_those_presented():
    scores = [[1, 9, 8], [0, 1, 8], [9, -1, 1], [1, 0, 0]]
    result = eirm.item_analysis(from_wide(scores, omitted=9, not_reached=8))
    assert_allclose(result.items["omitted"], [1 / 4, 1 / 3, 0])
    assert_allclose(result.items["not_reached"], [0, 0, 1 / 2])
    assert_allclose(result.table[["omitted", "not_reached"]], [[2 / 11, 2 / 11]])


def answer_sheets():
    right, rng = eirm.simulate(400, 15, seed=3).scores, np.random.default_rng(0)
    sheets = np.where(right, "A", rng.choice(["B", "C", "D", ""], right.shape))
    return pd.DataFrame(sheets, columns=[f"q{i}" for i in range(15)])


def test_distractors_name_a_wrong_key_and_no_other():
    sheets = answer_sheets()
    assert (eirm.item_analysis(from_wide(sheets, key=["A"] * 15)).items["status"] == "ok").all()
    exam = from_wide(sheets, key=["C"] + ["A"] * 14)
    result = eirm.item_analysis(exam)
    assert result.items["probable_key"].tolist() == ["A"] + [""] * 14
    assert result.items["status"].iloc[0] == "probable wrong key"
    rest = pd.Series(exam.scores[:, 1:].mean(axis=1))
    for row in result.distractors.query("item == 'q0'").itertuples():
        chose = sheets["q0"] == row.option
        expected = [chose.mean(), rest[chose].mean(), rest.corr(chose)]
        assert_allclose([row.proportion, row.rest_mean, row.item_rest], expected)
        assert row.key == (row.option == "C")


def test_an_item_that_everyone_guesses_is_not_called_miskeyed():
    right = eirm.simulate(20_000, 8, seed=1).scores
    sheets = pd.DataFrame(np.where(right, "A", "B"), columns=list("abcdefgh"))
    lean = 0.5 + 0.005 * right.sum(axis=1)
    sheets["guess"] = np.where(np.random.default_rng(0).random(20_000) < lean, "B", "A")
    items = eirm.item_analysis(from_wide(sheets, key=["A"] * 9)).items
    assert items.loc["guess", "status"] == "negative correlation"


def test_what_cannot_be_computed_is_named():
    frame = pd.DataFrame({"a": [1, 0, 1, 0, None], "b": [1, 1, 1, 1, None], "c": np.nan})
    exam = from_wide(frame.assign(g=["x", "x", "y", None, "z"]), ["a", "b", "c"])
    result = eirm.item_analysis(exam, "g")
    assert result.items["status"].tolist() == ["other items constant", "constant", "no responses"]
    assert result.table["n"].to_dict() == {"(all)": 4, "x": 2, "y": 1}
    assert result.comparisons[["t", "pvalue"]].isna().all(axis=None)
    for words in ("no scored response, left out: 1", "no group", "totals that vary: 'y'"):
        assert words in repr(pickle.loads(pickle.dumps(result)))


def test_many_groups_need_a_reference():
    exam = eirm.simulate(300, 5, groups=21, seed=1)
    assert "Give reference=" in repr(eirm.item_analysis(exam, "group"))
    assert len(eirm.item_analysis(exam, "group", reference="reference").comparisons) == 20


def test_refusals():
    exam = eirm.simulate(5001, 3, seed=1)
    with pytest.raises(eirm.OptionError, match="Did you mean 'focal'"):
        eirm.item_analysis(exam, "group", reference="Focal")
    with pytest.raises(eirm.OptionError, match="group="):
        eirm.item_analysis(exam, reference="focal")
    with pytest.raises(eirm.TooLargeError, match="5,001 groups"):
        eirm.item_analysis(exam, "ability")
    with pytest.raises(eirm.DataError, match="Responses"):
        eirm.item_analysis(exam.scores)
