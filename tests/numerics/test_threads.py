import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from threadpoolctl import threadpool_info, threadpool_limits

import eirm
from eirm.numerics.threads import cut, map_blocks, side_by_side, single_thread, thread_count
from eirm.simulation import replicate


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_the_limit_holds_until_the_last_of_two_overlapping_callers_leaves():
    with threadpool_limits(2, user_api="blas"):
        before = blas_threads()
        first, second = single_thread(), single_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert blas_threads() <= {1}
        second.__exit__(None, None, None)
        assert blas_threads() == before


def test_the_limit_is_lifted_by_another_thread_than_the_one_that_set_it():
    before, first, second = blas_threads(), single_thread(), single_thread()
    with ThreadPoolExecutor(1) as other:
        other.submit(first.__enter__).result()
        second.__enter__()
        other.submit(first.__exit__, None, None, None).result()
        assert blas_threads() <= {1}
        second.__exit__(None, None, None)
        assert blas_threads() == before


def thread_names(n_blocks=8):
    return set(map_blocks(lambda _: threading.current_thread().name, range(n_blocks)))


def test_blocks_overlap_and_their_results_keep_their_order():
    second_done = threading.Event()

    def work(block):
        if block == 1:
            second_done.set()
        return block, second_done.wait(30)

    with eirm.threads(2):
        assert list(map_blocks(work, range(20))) == [(block, True) for block in range(20)]


def test_one_thread_is_the_callers_own(monkeypatch):
    own = {threading.current_thread().name}
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert thread_names() == own
    with eirm.threads(2):
        assert len(thread_names(50) - own) <= 1
        assert thread_names(2) == own
        assert set(map_blocks(lambda _: thread_count(), range(8))) == {1}


@pytest.mark.parametrize(("text", "count"), [("3", 3), ("5,2", 5), ("", 2), ("x", 2), ("0", 2)])
def test_the_environment_sets_the_default(monkeypatch, text, count):
    monkeypatch.setattr("eirm.numerics.threads._cores", lambda: 2)
    monkeypatch.setenv("OMP_NUM_THREADS", text)
    assert thread_count() == count


def test_a_blocks_error_reaches_the_caller_and_no_thread_is_left():
    before = threading.active_count()
    with eirm.threads(2), np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        list(map_blocks(lambda block: 1 / np.float64(block - 5), range(50)))
    assert threading.active_count() == before


def test_two_jobs_overlap_and_the_first_ones_error_comes_first():
    second_failed = threading.Event()

    def first():
        raise KeyError(second_failed.wait(30))

    def second():
        second_failed.set()
        raise ValueError

    with eirm.threads(2):
        assert side_by_side(lambda: 1, lambda: 2, n_rows=10**6) == (1, 2)
        with pytest.raises(KeyError, match="True"):
            side_by_side(first, second, n_rows=10**6)


@pytest.mark.parametrize(("length", "size"), [(0, 5), (3, 1), (5, 5), (11, 5), (1001, 7)])
def test_a_cut_covers_its_range_with_no_empty_or_long_block(length, size):
    blocks = [range(length)[some] for some in cut(length, size)]
    assert [k for block in blocks for k in block] == list(range(length))
    assert all(0 < len(block) <= size for block in blocks)


@pytest.mark.parametrize("n", [0, -1, 1.5, True, None])
def test_a_bad_count_is_refused(n):
    with pytest.raises(eirm.OptionError, match="whole number"), eirm.threads(n):
        pass


@pytest.mark.parametrize(("n_jobs", "count"), [(None, 3), (2, 1)])
def test_replications_side_by_side_take_one_thread_each(n_jobs, count):
    with eirm.threads(3), parallel_config("threading"):
        assert replicate(lambda _: thread_count(), 2, n_jobs=n_jobs).values == (count, count)


SMALL_BLOCKS = {
    "likelihood.adaptive.blocks._ENTRIES_PER_BLOCK": 500,
    "likelihood.grid.integrals._CACHED_PATTERNS": 100,
    "likelihood.grid.integrals._STORED_PATTERNS": 100,
    "likelihood.grid.rasch._CELLS_AT_ONCE": 100,
    "likelihood.grid.rasch._FEWEST_CELLS": 100,
    "likelihood.laplace.cholesky._ENTRIES_AT_ONCE": 500,
    "likelihood.laplace.cholesky._PAIRS_AT_ONCE": 500,
    "likelihood.multilevel.nested._ENTRIES_PER_BATCH": 5_000,
    "model.extended.recipes._MANY_ROWS": 100,
    "numerics.long_rows._ROWS_AT_ONCE": 500,
    "numerics.threads._LONG_TABLE": 100,
}


def ratings(shuffled):
    rng = np.random.default_rng(1)
    person, item = np.divmod(np.flatnonzero(rng.random(2_000) < 0.9), 5)
    age, rater = rng.normal(15, 1, 400)[person], rng.integers(12, size=len(item))
    eta = (
        rng.normal(size=400)[person] + 0.3 * (age - 15 + item - 2) + rng.normal(size=12)[rater] / 2
    )
    frame = pd.DataFrame({"id": person, "item": pd.Categorical(item), "age": age, "rater": rater})
    frame = frame.assign(team=person // 4).assign(
        rt=rng.normal(size=len(eta)), y=1 * (rng.logistic(size=len(eta)) < eta)
    )
    return frame.sample(frac=1, random_state=1) if shuffled else frame


@pytest.mark.parametrize(
    ("terms", "options", "shuffled"),
    [
        ("", {}, False),
        ("+ rt", {}, True),
        ("", {"nagq": 1}, False),
        ("", {"discrimination": "0 + item"}, True),
        ("", {"discrimination": "0 + item", "nagq": 7}, False),
        ("+ (1|rater)", {}, False),
        ("+ (1|team)", {}, False),
    ],
    ids=["shared nodes", "fixed nodes", "Laplace", "grid", "slopes", "crossed", "nested"],
)
def test_blocks_change_no_estimate_and_threads_no_digit(monkeypatch, terms, options, shuffled):
    fit = partial(eirm.fit, f"y ~ 0 + item + age + (1|id) {terms}", ratings(shuffled), **options)
    whole = fit()
    for name, size in SMALL_BLOCKS.items():
        monkeypatch.setattr(f"eirm.{name}", size)
    one, three = (eirm.threads(n)(fit)() for n in (1, 3))
    assert one.llf == three.llf == pytest.approx(whole.llf, abs=1e-4)
    assert one.params.equals(three.params)
    assert one.cov_params().equals(three.cov_params())
    np.testing.assert_allclose(one.params, whole.params, rtol=1e-4)
    np.testing.assert_allclose(one.bse, whole.bse, rtol=1e-3)
