import numpy as np
import pandas as pd
import pytest

import eirm


def assert_within_errors(first, second):
    assert (np.abs(second.params - first.params) < 4 * first.bse).all()


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("response ~ item*group + (1|person)", "binomial", {"dif": {0: 1.0}}),
        ("response ~ 0 + item:step + (1|person)", "adjacent", {"max_scores": [1, 2, 3] * 2}),
        ("response ~ 0 + item:step + (1|person)", "cumulative", {"max_scores": [1, 2, 3] * 2}),
    ],
)
def test_a_mixed_model_is_recovered_from_its_own_exam(formula, family, options):
    model = "rasch" if family == "binomial" else "pcm"
    exam = eirm.simulate(4000, 6, model=model, gap=-0.7, sd=1.5, missing=0.1, seed=1, **options)
    fit = eirm.fit(formula, exam, family=family)
    again = eirm.simulate(fit, seed=2)
    assert ((again.scores < 0) == (exam.scores < 0)).all()
    assert 0.2 < (again.scores != exam.scores).mean() < 0.7
    assert again.max_scores.tolist() == exam.max_scores.tolist()
    assert_within_errors(fit, eirm.fit(formula, again, family=family))


def test_an_irt_model_keeps_its_persons_and_groups():
    exam = eirm.simulate(4000, 8, model="2pl", gap=-1, spread=1.4, booklets=4, seed=3)
    options = {"group": "group", "reference": "reference"}
    fit = eirm.fit_irt(exam, "2pl", **options)
    again = eirm.simulate(fit, seed=4)
    pd.testing.assert_index_equal(again.persons, exam.persons)
    assert list(again.groups("group")) == list(exam.groups("group"))
    assert ((again.scores < 0) == (exam.scores < 0)).all()
    assert (again.scores == eirm.simulate(fit, seed=4).scores).all()
    assert_within_errors(fit, eirm.fit_irt(again, "2pl", **options))


def test_random_items_stay_at_their_modes():
    long = eirm.datasets.verbal_aggression()
    again = eirm.simulate(eirm.fit("r2 ~ Gender + (1|id) + (1|item)", long), seed=5)
    observed = (long["r2"] == "Y").groupby(long["item"], observed=True).mean()
    np.testing.assert_allclose(again.scores.mean(axis=0), observed[again.items], atol=0.12)


def test_what_a_fitted_model_cannot_give_is_refused():
    long = eirm.datasets.verbal_aggression()
    with pytest.raises(eirm.OptionError, match="Leave out 'n_items', 'gap'"):
        eirm.simulate(eirm.fit("r2 ~ item + (1|id)", long), 10, gap=1)
    with pytest.raises(eirm.OptionError, match="own simulate"):
        eirm.simulate(eirm.fit("r2 ~ item + (0 + mode|id)", long, nagq=1))


def test_simulations_that_would_fill_the_memory_are_refused_at_once():
    model = eirm.fit("response ~ 1 + (1|person)", eirm.simulate(500, 8, seed=1))
    with pytest.raises(eirm.TooLargeError, match=r"limit for this model is 50,000.*seed="):
        model.simulate(10**6)
    with pytest.raises(eirm.OptionError, match="n_items"):
        eirm.simulate(10**6)
    for size in ((10**6, 10**6), (10**9, 2), (2, 10**9)):
        with pytest.raises(eirm.TooLargeError, match="smaller exams"):
            eirm.simulate(*size)
