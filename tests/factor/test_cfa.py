import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference.checks.expected import EXPECTED, FOLDER, responses

import eirm
from eirm.factor import traces
from eirm.factor.wlsmv import rmsea


def frame(name="binary"):
    return pd.read_csv(FOLDER / f"{name}.csv")


def cfa(scores, **options):
    return eirm.cfa(eirm.Responses.from_wide(scores, **options))


@pytest.mark.parametrize("name", ["binary", "graded", "sparse", "missing"])
def test_matches_lavaan(name):
    ours, theirs = eirm.cfa(responses(name), corrected=False), EXPECTED[name]["cfa"]
    for statistic in ("chi2", "df", "cfi", "tli", "srmr"):
        assert_allclose(getattr(ours, statistic), theirs[statistic], rtol=1e-5)
    assert_allclose(ours.loadings["loading"], theirs["loading"], atol=1e-5)
    assert_allclose(ours.loadings["se"], theirs["se"], rtol=1e-5)
    # lavaan's RMSEA counts all persons, even where few of them answered any one pair.
    factor = np.sqrt((ours.n_persons - 1) / (ours.pairs["n"].mean() - 1))
    expected = factor * np.array([theirs[key] for key in ("rmsea", "low", "high")])
    assert_allclose([ours.rmsea, *ours.rmsea_interval], expected, atol=1e-5)


def test_rmsea_reproduces_the_published_item_table():
    table = pd.read_csv(FOLDER / "latifi_table3.csv", comment="#")
    assert len(table) == 80
    assert_allclose(rmsea(table["chi2"], table["df"], table["n"]).round(2), table["rmsea"])


def test_order_of_rows_and_items_and_unused_scores_do_not_matter():
    scores = frame("missing")
    before = cfa(scores)
    changed = scores.sample(frac=1, random_state=0).iloc[:, ::-1].assign(q01=2 * scores["q01"])
    after = cfa(changed, max_score=changed.max().astype(int).to_dict())
    assert_allclose(after.table, before.table, rtol=1e-5)
    assert_allclose(after.loadings["loading"][::-1], before.loadings["loading"], atol=1e-7)


def test_a_true_model_is_not_rejected_for_its_missing_responses():
    exams = [eirm.simulate(800, 30, easiness=np.zeros(30), missing=0.7, seed=k) for k in range(4)]

    def excess(**options):
        fits = [eirm.cfa(exam, **options) for exam in exams]
        return np.mean([(fit.chi2 - fit.df) / np.sqrt(2 * fit.df) for fit in fits])

    assert abs(excess()) < 0.75 < excess(corrected=False)


def test_a_reversed_item_changes_one_sign_and_is_named():
    scores = frame()
    before, after = cfa(scores), cfa(scores.assign(q01=1 - scores["q01"]))
    assert_allclose(after.chi2, before.chi2, rtol=1e-5)
    assert_allclose(after.loadings.loc["q01", "loading"], -before.loadings.loc["q01", "loading"])
    assert after.loadings.loc["q01", "status"] == "negative loading"


def test_useless_items_and_empty_persons_are_named_and_change_nothing():
    scores = frame()
    rare = pd.Series([0, 1, 1, 0])
    result = cfa(scores.assign(easy=1, blank=np.nan, rare=rare).reindex(range(403)))
    assert_allclose(result.table, cfa(scores).table, rtol=1e-6)
    status = result.loadings["status"].tail(3).tolist()
    assert status == ["constant", "no responses", "too few correlations"]
    assert result.loadings["loading"].tail(3).isna().all()
    assert "Persons with no response, left out: 3." in result.notes


def test_empty_cells_are_named():
    result, scores = eirm.cfa(responses("sparse")), frame("sparse")
    named = result.pairs[result.pairs["status"] == "empty cell"]
    assert len(named) == 5
    for first, second in zip(named["first"], named["second"], strict=True):
        assert len(scores.groupby([first, second])) == 3
    assert "'q01 & q17'" in result.notes[0]


def test_duplicate_items_are_named():
    scores = frame("graded")
    pairs = cfa(scores.assign(copy=scores["q03"])).pairs.set_index(["first", "second"])
    assert pairs.loc[("q03", "copy"), "status"] == "perfect correlation"


def test_a_copy_of_one_of_three_items_gives_no_test():
    result = cfa(frame().iloc[:, [0, 2, 6]].assign(copy=frame()["q01"]))
    assert np.isnan([result.chi2, result.cfi, *result.rmsea_interval]).all()
    assert "cannot be tested" in repr(result)


def test_heywood_case_and_a_model_without_degrees_of_freedom():
    matrix = [[1, 0.7, 0.7], [0.7, 1, 0.3], [0.7, 0.3, 1]]
    latent = np.random.default_rng(0).multivariate_normal(np.zeros(3), matrix, 2000)
    result = cfa((latent > 0).astype(int))
    assert result.loadings["status"].tolist() == ["Heywood case", "ok", "ok"]
    assert result.df == 0
    assert np.isnan([result.chi2, result.pvalue, result.cfi, result.rmsea, result.srmr]).all()
    assert "cannot be tested" in repr(result)


def test_booklets_use_the_pairs_that_meet():
    result = eirm.cfa(eirm.simulate(3000, 40, booklets=8, seed=1))
    counts = result.pairs["status"].value_counts()
    assert counts["never meet"] == 780 - 8 * (10 + 25)
    assert result.df == 8 * (10 + 25) - 40
    assert result.pvalue > 0.01
    assert abs(result.loadings["loading"].mean() - 0.5) < 0.03


def test_forms_without_common_items_are_said_to_be_unlinked():
    scores = frame().astype(float)
    scores.iloc[:200, :6] = scores.iloc[200:, 6:] = np.nan
    result = cfa(scores)
    assert (result.loadings["loading"] > 0).all()
    assert any("2 sets" in note for note in result.notes)


def test_two_abilities_are_rejected():
    result = eirm.cfa(eirm.simulate(1500, 12, bundles=2, bundle_sd=1.5, seed=1))
    assert result.pvalue < 1e-6
    assert result.rmsea_interval[0] > 0.06


def test_memory_at_a_hundred_items_is_far_below_the_covariance_of_all_pairs():
    exam = eirm.simulate(300, 100, seed=1)
    tracemalloc.start()
    eirm.cfa(exam)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4950**2 * 8 / 8


def test_result_pickles_and_escapes_labels():
    result = cfa(frame().rename(columns={"q01": "<b>"}))
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    assert "<b>" not in result._repr_html_()


@pytest.mark.parametrize("check", [eirm.cfa, eirm.scree])
def test_refusals(check):
    with pytest.raises(eirm.DataError, match="from_wide"):
        check(frame())
    for scores in (frame().iloc[:, :2], frame().head(9)):
        with pytest.raises(eirm.NotIdentifiedError, match="three items"):
            check(eirm.Responses.from_wide(scores))
    with pytest.raises(eirm.TooLargeError, match="1,000 items"):
        check(eirm.simulate(20, 1001, seed=1))


@pytest.mark.parametrize(
    "options",
    [
        {"missing": 0.4},
        {"model": "pcm"},
        {"bundles": 3, "bundle_sd": 0.6},
        {"easiness": np.linspace(-7, 6, 12)},
    ],
)
def test_scaling_from_a_sample_agrees_with_the_exact_one_in_any_row_order(monkeypatch, options):
    exam = eirm.simulate(30_000, 12, seed=4, **options)
    exact = eirm.cfa(exam)
    monkeypatch.setattr(traces, "EXACT_PRODUCTS", 0)
    sampled = eirm.cfa(exam)
    assert "10,000 of the persons" in " ".join(sampled.notes)
    assert "scaling" not in " ".join(exact.notes)
    assert_allclose(sampled.loadings["se"], exact.loadings["se"], rtol=1e-5)
    assert_allclose([sampled.chi2, 1 - sampled.tli], [exact.chi2, 1 - exact.tli], rtol=0.01)
    backwards = eirm.cfa(exam.select(persons=exam.persons[::-1]))
    assert backwards.chi2 == pytest.approx(sampled.chi2, rel=1e-5)
