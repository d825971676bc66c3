import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from joblib import parallel_config
from threadpoolctl import threadpool_info, threadpool_limits

import eirm
from eirm.numerics.threads import map_blocks, single_thread, thread_count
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
        assert not thread_names() & own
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


@pytest.mark.parametrize("n", [0, -1, 1.5, True, None])
def test_a_bad_count_is_refused(n):
    with pytest.raises(eirm.OptionError, match="whole number"), eirm.threads(n):
        pass


@pytest.mark.parametrize(("n_jobs", "count"), [(None, 3), (2, 1)])
def test_replications_side_by_side_take_one_thread_each(n_jobs, count):
    with eirm.threads(3), parallel_config("threading"):
        assert replicate(lambda _: thread_count(), 2, n_jobs=n_jobs).values == (count, count)


@pytest.mark.parametrize(
    "options",
    [{}, {"nagq": 1}, {"discrimination": "0 + item"}, {"discrimination": "0 + item", "nagq": 7}],
    ids=["fixed nodes", "Laplace", "grid", "slopes"],
)
def test_the_digits_do_not_depend_on_the_number_of_threads(monkeypatch, options):
    monkeypatch.setattr("eirm.likelihood.adaptive.blocks._ENTRIES_PER_BLOCK", 500)
    monkeypatch.setattr("eirm.likelihood.grid.integrals._CACHED_PATTERNS", 100)
    monkeypatch.setattr("eirm.likelihood.grid.integrals._STORED_PATTERNS", 100)
    responses, fits = eirm.simulate(400, 5, covariates={"ses": 0.3}, seed=1), []
    for n in (1, 3):
        with eirm.threads(n):
            fits.append(eirm.fit("response ~ 0 + item + ses + (1|person)", responses, **options))
    assert fits[0].llf == fits[1].llf
    assert fits[0].params.equals(fits[1].params)
    assert fits[0].cov_params().equals(fits[1].cov_params())
