from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import chi2

from eirm import DataError, OptionError, anova
from eirm.inference import likelihood_ratio_test
from eirm.inference.comparison import FitStatistics, fingerprint
from eirm.inference.integration import Integration

ROWS = np.array([0, 1, 1, 0, 1, 1])


def model(llf, fixed, variances=1, covariances=0, dimensions=1, **changes):
    fields = {
        "label": "<m>",
        "llf": llf,
        "n_params": fixed + variances + covariances,
        "n_variances": variances,
        "n_covariances": covariances,
        "n_dimensions": dimensions,
        "nobs": 6,
        "n_persons": 3,
        "fingerprint": fingerprint(ROWS, np.array([1, 1, 2])),
        "approximation": Integration("laplace"),
    }
    return SimpleNamespace(likelihood=FitStatistics(**fields | changes), spaces=None)


def test_table_1_of_santelices_and_wilson():
    small, large = (
        model(-deviance / 2, fixed, n_persons=7405)
        for deviance, fixed in [(559_818.423, 79), (559_040.837, 156)]
    )
    result = anova(large, small)
    assert list(result.table.index) == ["model 2", "model 1"]
    assert list(result.table.aic) == pytest.approx([559_978.42, 559_354.84], abs=0.01)
    assert list(result.table.bic_persons) == pytest.approx([560_531.22, 560_439.69], abs=0.01)
    assert (result.tests[0].statistic, result.tests[0].df) == (pytest.approx(777.586), 77)
    assert "&lt;m&gt;" in result._repr_html_()


@pytest.mark.parametrize(
    ("large", "weights", "words"),
    [
        (model(-7, 4), {2: 1}, ""),
        (model(-7, 2, 2, 0, 1), {1: 1}, ""),
        (model(-7, 2, 2, 0, 2), {1: 0.5}, "half chi2(0)"),
        (model(-7, 2, 2, 1, 2), {1: 0.5, 2: 0.5}, "half chi2(1)"),
        (model(-7, 3, 2, 1, 2), {2: 0.5, 3: 0.5}, "half chi2(2)"),
        (model(-7, 2, 3, 0, 3), {1: 0.5, 2: 0.25}, "binomial"),
        (model(-7, 2, 3, 3, 3), {4: 0.5, 5: 0.5}, "upper bound"),
    ],
)
def test_null_distribution(large, weights, words):
    result = anova(model(-10, 2), large)
    expected = sum(weight * chi2.sf(6, df) for df, weight in weights.items())
    assert result.table.pvalue.iloc[1] == pytest.approx(expected)
    assert len(result.notes) == 1 + bool(words)
    assert "could not be checked" in result.notes[-1]
    assert words in repr(result)


def test_a_model_without_persons_compares_with_any_approximation():
    plain = model(
        -10, 2, 0, 0, 0, approximation=None, n_persons=None, fingerprint=fingerprint(ROWS[::-1])
    )
    assert likelihood_ratio_test(plain, model(-10 - 1e-9, 2)).pvalue == 1


@pytest.mark.parametrize(
    ("other", "words"),
    [
        (model(-7, 2), "same number"),
        (model(-12, 3), "fits worse"),
        (model(-7, 1, 2, 1, 2), "not nested"),
        (model(-7, 3, priors="c"), "different priors"),
    ],
)
def test_no_test(other, words):
    result = anova(model(-10, 2), other)
    assert result.tests == (None,)
    assert result.table.pvalue.isna().all()
    assert words in result.notes[0]
    with pytest.raises(OptionError, match=words):
        likelihood_ratio_test(model(-10, 2), other)


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"nobs": 5}, DataError, "different responses"),
        ({"fingerprint": fingerprint(1 - ROWS, np.array([1, 1, 2]))}, DataError, "different"),
        ({"fingerprint": fingerprint(ROWS, np.array([0, 2, 2]))}, DataError, "different"),
        ({"approximation": Integration("adaptive", 5)}, OptionError, "nagq"),
        ({"weighted": True}, OptionError, "wald_test"),
        ({"n_clusters": 40}, OptionError, "wald_test"),
    ],
)
def test_refusals(changes, error, words):
    with pytest.raises(error, match=words):
        anova(model(-10, 2), model(-7, 3, **changes))


def test_needs_two_models():
    with pytest.raises(OptionError, match="two or more"):
        anova(model(-10, 2))
