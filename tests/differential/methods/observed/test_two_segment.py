"""SIBTEST's two-segment correction.

validation/observed.py compares it with the original program.
"""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

import eirm
from eirm.differential.methods.observed.sibtest_differences import within_used_levels
from eirm.differential.methods.observed.sibtest_two_segment import empirical_true_scores
from eirm.methods import SIBTEST

GROUPS = {"group": "group", "reference": "reference", "anchor": "all"}


def test_true_scores_sum_the_shares_right_at_each_rest_score():
    scores = pd.DataFrame(eirm.simulate(500, 6, seed=1).scores)
    total = scores.sum(axis=1)
    chances = sum(scores[i].groupby(total - scores[i]).transform("mean") for i in scores)
    wrong, right = ((scores == k).groupby(total).sum().to_numpy() for k in (0, 1))
    assert_allclose(empirical_true_scores(wrong, right), chances.groupby(total).mean())


def test_groups_on_one_line_are_corrected_to_the_same_means():
    rng = np.random.default_rng(1)
    true = np.cumsum(rng.uniform(0.5, 1, (2, 1, 12, 3)), axis=2)
    used = np.broadcast_to(~np.isin(np.arange(12), [0, 5, 11])[:, None], (1, 12, 3))
    correction = within_used_levels(true, used)
    reference, focal = correction.apply(0.1 + 0.05 * true)
    assert_allclose(reference[used], focal[used])
    means, weights = rng.random(true.shape), used * rng.random(used.shape)
    assert_allclose(
        (correction.coefficients(weights) * means).sum(axis=2),
        (weights * np.nan_to_num(correction.apply(means))).sum(axis=2),
    )


def test_it_holds_its_level_under_guessing_and_a_gap():
    method = SIBTEST(correction="two_segment", guessing=0.2)
    exams = (eirm.simulate(3000, 40, model="3pl", gap=-1, seed=seed) for seed in range(8))
    rows = pd.concat(eirm.dif(exam, method=method, **GROUPS).table for exam in exams)
    assert (rows.status == "ok").all()
    assert 0.85 < (rows.estimate / rows.se).std() < 1.15
    assert abs(rows.estimate.mean()) < 0.004


def test_short_tests_booklets_ratings_and_bundles_fall_back_on_the_line():
    methods = [SIBTEST(), SIBTEST(correction="two_segment")]
    mixed = eirm.simulate(4000, 24, model="pcm", booklets=3, missing=0.02, bundles=6, seed=1)
    results = [
        eirm.dif(eirm.simulate(4000, 10, gap=-0.5, seed=1), method=methods, **GROUPS),
        eirm.dbf(mixed, bundles="bundle", method=methods, **GROUPS),
    ]
    for result in results:
        linear, two = (result.only(label).table for label in result.methods)
        assert (np.abs(linear.estimate - two.estimate) < linear.se).all()
