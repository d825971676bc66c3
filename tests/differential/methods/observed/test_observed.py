"""Properties of the observed-score methods, their survey errors and their refusals."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import eirm
from eirm.differential import scoring, study
from eirm.differential.methods.observed import matching
from eirm.differential.methods.observed.mantel_haenszel import common_odds, odds_influence
from eirm.methods import MH, SIBTEST, STD, CrossingSIBTEST, Logistic

ALL = ["sibtest", "crossing_sibtest", "mh", "std", "logistic"]
ITEMS = [f"q{k}" for k in range(1, 13)]
NUMBERS = ["estimate", "se", "ci_low", "ci_high", "statistic", "df", "pvalue", "pvalue_adj"]


def table(frame, method=ALL, items=ITEMS, **options):
    responses = eirm.Responses.from_wide(frame, items=items)
    options = {"reference": 0, "anchor": "all"} | options
    return eirm.dif(responses, "focal", method=method, **options).table


def assert_no_numbers(rows, reason):
    assert len(rows)
    assert rows.status.str.contains(reason).all(), rows.status.tolist()
    assert rows[[*NUMBERS, "grade", "favors"]].isna().all(axis=None)


def test_order_of_persons_and_items_does_not_matter(exam_frame):
    def rows(*args, **options):
        return table(*args, anchor="auto", **options).set_index(["method", "item"]).sort_index()

    shuffled = exam_frame.sample(frac=1, random_state=1)[exam_frame.columns[::-1]]
    assert_frame_equal(rows(exam_frame), rows(shuffled, items=ITEMS[::-1]))


def test_swapping_the_groups_changes_signs_only(exam_frame):
    methods = ["sibtest", "crossing_sibtest", "mh", "logistic"]
    one, other = table(exam_frame, methods), table(exam_frame, methods, reference=1)
    assert_allclose(one.estimate, -other.estimate, atol=1e-7)
    same = ["se", "statistic", "pvalue_adj", "grade", "favors"]
    assert_frame_equal(one[same], other[same])


def test_working_in_pieces_changes_nothing(exam_frame, monkeypatch):
    exam_frame["q1"] = exam_frame.q1.where(exam_frame.booklet == 1)
    exam_frame[ITEMS] = exam_frame[ITEMS].mask(np.random.default_rng(1).random((1600, 12)) < 0.03)
    whole = table(exam_frame, anchor="auto")
    monkeypatch.setattr(matching, "_TABLE_CELLS", 600)
    monkeypatch.setattr(scoring, "_BLOCK_CELLS", 1)
    assert_frame_equal(whole, table(exam_frame, anchor="auto"))


@pytest.mark.parametrize("method", ["sibtest", "mh", "std"])
def test_an_item_is_a_bundle_of_one(observed_exam, method):
    options = {"reference": 0, "method": method, "anchor": ITEMS[2:]}
    items = eirm.dif(observed_exam, "focal", **options).table
    bundles = eirm.dbf(observed_exam, "focal", bundles={q: [q] for q in ITEMS}, **options).table
    assert_frame_equal(items[[*NUMBERS, "grade"]], bundles[[*NUMBERS, "grade"]])


def test_sibtest_pools_booklets_by_the_persons_it_uses(exam_frame):
    exam_frame["q1"] = exam_frame.q1.where(exam_frame.booklet == 1)
    parts = [exam_frame[exam_frame.booklet == 1], exam_frame[exam_frame.booklet == 2]]
    betas, used = [], []
    for part, items in zip(parts, [ITEMS, ITEMS[1:]], strict=True):
        row = table(part, "sibtest", items).set_index("item").loc["q2"]
        betas.append(row.beta_uni)
        used.append(500 * (1 - row.left_out_reference) + 300 * (1 - row.left_out_focal))
    assert_allclose(table(exam_frame, "sibtest").beta_uni[1], np.average(betas, weights=used))


def test_a_missing_response_is_neither_right_nor_wrong(exam_frame):
    # Half the focal group skips the easiest item; as wrong answers, that would be large DIF.
    gaps = exam_frame.assign(q12=exam_frame.q12.mask(exam_frame.index >= 1300))
    clean = [q for q in ITEMS if q not in ("q2", "q6")]
    full, found = table(exam_frame, anchor=clean), table(gaps, anchor=clean)
    kept = table(gaps.dropna(), anchor=clean)
    assert_allclose(found.estimate, kept.estimate, atol=1e-7)
    assert (np.abs(found.estimate - full.estimate) < 3 * found.se).all()


def test_scattered_gaps_lose_few_persons_and_make_no_dif():
    exam = eirm.simulate(20_000, 30, missing=0.3, gap=-1, seed=1)
    methods = ["sibtest", "mh", "std"]
    result = eirm.dif(exam, "group", reference="reference", method=methods, anchor=exam.items[:20])
    rows = result.table
    z = (rows.estimate / rows.se).groupby(rows.method)
    assert (z.mean().abs() < 0.5).all()
    assert z.std().between(0.7, 1.4).all()
    assert rows.left_out_focal[rows.method == "mh"].max() < 0.01
    assert "20,000 of 20,000 persons answered a set of items" in repr(result)


def test_reasons_for_no_answer(exam_frame):
    assert_no_numbers(table(exam_frame, items=ITEMS[:3]), "fewer than 3 matching items")
    assert_no_numbers(table(exam_frame.iloc[:1010]), "fewer than 20 persons in a group")
    assert_no_numbers(table(exam_frame.assign(q4=1)).query("item == 'q4'"), "the same score")
    apart = exam_frame.assign(external=exam_frame.focal)
    assert_no_numbers(table(apart, ALL[2:], matching_score="external"), "no usable score level")
    mixed = table(exam_frame, "logistic", [*ITEMS, "p1"])
    assert_no_numbers(mixed.tail(1), "needs a 0/1 item")
    noise = np.random.default_rng(1).integers(2, size=(1600, 12))
    exam_frame[ITEMS] = noise
    assert_no_numbers(table(exam_frame, "sibtest"), "reliability is below")


def test_an_item_that_one_group_gets_all_right(exam_frame):
    exam_frame.loc[exam_frame.focal == 1, "q12"] = 1
    rows = table(exam_frame, anchor=ITEMS[2:11]).query("item == 'q12'").set_index("method")
    assert (rows.grade == "C").all()
    assert (rows.favors == 1).all()
    odds = rows.loc[["mh", "logistic"]]
    assert odds.status.str.contains("infinite").all()
    assert (odds[["estimate", "ci_high"]] == np.inf).all(axis=None)
    assert odds.ci_low.between(2, 6).all()


def test_whole_weights_act_like_copies_of_persons_but_not_on_the_errors(exam_frame):
    copied = table(exam_frame.loc[exam_frame.index.repeat((2 * exam_frame.weight).astype(int))])
    weighted = table(exam_frame, person_weights="weight")
    assert_allclose(weighted.estimate, copied.estimate, atol=1e-7)
    assert (weighted.se > 1.5 * copied.se).all()
    scaled = table(exam_frame.assign(weight=exam_frame.weight * 1e4), person_weights="weight")
    assert_frame_equal(weighted, scaled)


def test_sibtest_errors_match_the_spread_over_weighted_samples_of_clusters():
    def z_scores(seed):
        # Each of 60 schools has its own DIF on every item, and lies in one group.
        rng = np.random.default_rng(seed)
        own = rng.normal(0, 0.4, (60, 20))
        exam = eirm.simulate(1220, 20, groups=61, gap=np.arange(60) % 2 * -0.5, dif=own, seed=rng)
        school = exam.groups("group").codes
        frame = pd.DataFrame(exam.scores, columns=exam.items).assign(
            school=school, focal=school % 2, weight=rng.uniform(1, 4, 1220)
        )
        options = {"method": "sibtest", "items": list(exam.items), "person_weights": "weight"}
        both = table(frame, cluster="school", **options), table(frame, **options)
        return [rows.estimate / rows.se for rows in both]

    clustered, naive = np.std([z_scores(seed) for seed in range(20)], axis=(0, 2))
    assert 0.9 < clustered < 1.1 < naive


def test_clustered_errors_agree_with_the_jackknife(exam_frame):
    options = {"method": ["mh", "std"], "items": [*ITEMS, "p1"], "person_weights": "weight"}
    exam_frame["school"] //= 2
    gaps = np.random.default_rng(1).random((1600, 12)) < 0.01
    exam_frame[ITEMS] = exam_frame[ITEMS].mask(gaps)
    found = table(exam_frame, cluster="school", **options)
    schools = exam_frame.school.unique()
    estimates = [table(exam_frame[exam_frame.school != s], **options).estimate for s in schools]
    assert_allclose(found.se, np.sqrt((len(schools) - 1) * np.var(estimates, axis=0)), rtol=0.08)


def test_influence_on_the_odds_ratio_is_its_derivative(exam_frame):
    responses = eirm.Responses.from_wide(exam_frame, items=[*ITEMS, "p1"])
    pair = matching.GroupPair(study.build_study(responses, "focal", 0), 1, matching.MatchingRule())
    studied = eirm.dif(responses, "focal", reference=0, method="mh").studied

    def tables(move=0):
        found = next(pair.tables(studied, np.ones(13, dtype=bool)))
        found.counts[...] *= 1 + move
        return found

    counts = tables().counts
    move = 1e-6 * np.random.default_rng(1).normal(size=counts.shape)
    change = common_odds(tables(move)).estimate - common_odds(tables(-move)).estimate
    predicted = odds_influence(tables(), common_odds(tables())) * counts * move
    assert_allclose(change / 2, predicted.sum(axis=(0, 1, 2, 3)), rtol=1e-5)


def test_sibtest_holds_its_level_where_the_published_tests_do_not():
    full = [SIBTEST(), CrossingSIBTEST()]
    methods = [*full, *(replace(method, errors="published") for method in full)]
    exams = (eirm.simulate(1000, 40, groups=0.1, gap=-1, seed=seed) for seed in range(25))
    pvalues = [
        eirm.dif(exam, "group", reference="reference", method=methods, anchor="all").table.pvalue
        for exam in exams
    ]
    rates = (np.reshape(pvalues, (25, 4, 40)) < 0.05).mean(axis=(0, 2))
    assert_allclose(rates[:2], 0.05, atol=0.02)
    assert (rates[2:] > 0.05 + 0.02).all()


@pytest.mark.parametrize("method", [SIBTEST, MH, STD, Logistic])
def test_two_stages_find_the_fair_items_when_many_lean_one_way(method):
    # Of middling difficulty, so that 0.7 logits is also moderate in score points.
    items = {"easiness": np.resize([-1, 0, 1], 25), "dif": dict.fromkeys(range(10), -0.7)}
    exam = eirm.simulate(12_000, 25, gap=-0.5, seed=1, **items)
    options = {"group": "group", "reference": "reference"}
    result = eirm.dif(exam, method=method(), **options)
    assert len(result.trace) == 2
    assert result.anchor == list(exam.items[10:])
    with warnings.catch_warnings(action="ignore", category=eirm.EirmWarning):
        assert eirm.dif(exam, method=method(purify="B"), **options).anchor != result.anchor


def test_clean_items_are_rejected_at_about_the_nominal_rate():
    methods = ["sibtest", "mh", "std", "logistic"]
    exams = (eirm.simulate(800, 40, groups=0.25, gap=-0.5, seed=seed) for seed in range(15))
    rows = pd.concat(
        eirm.dif(e, "group", reference="reference", method=methods).table for e in exams
    )
    assert (rows.pvalue < 0.05).groupby(rows.method).mean().between(0.02, 0.08).all()


@pytest.mark.parametrize(
    ("method", "options", "message"),
    [
        (SIBTEST(errors="published"), {"person_weights": "weight"}, "cannot allow for weights"),
        (["mh", SIBTEST(errors="published")], {"cluster": "school"}, "clusters or replicates"),
        ("mh", {"covariates": ["external"]}, "cannot take covariates="),
        ("sibtest", {"matching_score": "external"}, "needs its reliability"),
        (SIBTEST(reliability=0.9), {}, "none was given"),
        (STD(score="formula"), {}, "number of answer options"),
    ],
)
def test_what_a_method_cannot_use_is_refused(exam_frame, method, options, message):
    with pytest.raises(eirm.OptionError, match=message):
        table(exam_frame, method, **options)


@pytest.mark.parametrize(
    ("method", "option", "value"),
    [
        (SIBTEST, "guessing", 20),
        (SIBTEST, "weights", "equal"),
        (SIBTEST, "min_per_level", 1),
        (MH, "purify", "A"),
        (STD, "options", 1),
        (Logistic, "test", "both"),
    ],
)
def test_bad_options_are_named(method, option, value):
    with pytest.raises(eirm.OptionError, match=option):
        method(**{option: value})
