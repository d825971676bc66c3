import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference.checks.expected import EXPECTED, responses

import eirm
from eirm.factor import eigenvalues


@pytest.mark.parametrize("name", ["binary", "graded", "sparse", "missing"])
def test_eigenvalues_match_lavaan(name):
    table = eirm.scree(responses(name), replications=20).table
    assert_allclose(table["eigenvalue"], EXPECTED[name]["cfa"]["eigenvalues"], atol=1e-6)


@pytest.mark.parametrize(
    ("options", "n_factors"),
    [
        ({"discrimination": 1e-9}, 0),
        ({}, 1),
        ({"bundles": 3, "bundle_sd": 1.5}, 3),
        ({"booklets": 6}, 1),
    ],
)
def test_finds_the_number_of_factors(options, n_factors):
    exam = eirm.simulate(2000, 18, seed=2, **options)
    assert eirm.scree(exam, replications=40).n_factors == n_factors


def test_a_second_factor_shows_through_booklets():
    exam = eirm.simulate(3000, 24, booklets=6, bundles=[0, 1] * 12, bundle_sd=1.5, seed=1)
    result = eirm.scree(exam, replications=20)
    assert result.n_factors >= 2
    assert "filled in" in result.notes[-1]


@pytest.mark.parametrize("most_shuffled", [20_000, 0])
def test_comparison_line_is_that_of_independent_items(most_shuffled, monkeypatch):
    shares, rng = np.linspace(0.15, 0.85, 8), np.random.default_rng(0)
    exams = [eirm.Responses.from_wide(rng.random((2000, 8)) < shares) for _ in range(40)]
    estimates = map(eigenvalues.estimate_polychorics, exams)
    direct = np.mean([eigenvalues._eigenvalues(f.pairs, f.rho, 8) for f in estimates], axis=0)
    monkeypatch.setattr(eigenvalues, "_MOST_SHUFFLED", most_shuffled)
    assert_allclose(eirm.scree(exams[0]).table["random_mean"], direct, atol=0.02)


def test_the_seed_decides_and_row_order_does_not():
    exam = responses("binary")
    first = eirm.scree(exam, replications=20).table
    assert first.equals(eirm.scree(exam.select(np.arange(400)[::-1]), replications=20).table)
    assert not first.equals(eirm.scree(exam, replications=20, seed=1).table)


@pytest.mark.parametrize("options", [{"replications": 5}, {"replications": 50.5}, {"seed": "a"}])
def test_bad_options_are_refused(options):
    with pytest.raises(eirm.OptionError):
        eirm.scree(responses("binary"), **options)
