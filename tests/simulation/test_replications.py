import io
import sys

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import eirm
from eirm.simulation import replicate


def make_task():
    # A closure travels to workers by value; they cannot import this file.
    def task(rng):
        draw = rng.random()
        if draw < 0.25:
            raise ArithmeticError("too small")
        return draw

    return task


def assert_as_numpy_draws(runs):
    draws = [np.random.default_rng(child).random() for child in np.random.SeedSequence(1).spawn(20)]
    assert runs.values == tuple(draw for draw in draws if draw >= 0.25)
    assert list(runs.failures) == [number for number, draw in enumerate(draws) if draw < 0.25]


@pytest.mark.parametrize(("backend", "n_jobs"), [("loky", 1), ("loky", 2), ("threading", 3)])
def test_the_numbers_do_not_depend_on_the_workers(backend, n_jobs):
    with joblib.parallel_config(backend=backend):
        assert_as_numpy_draws(replicate(make_task(), 20, seed=1, n_jobs=n_jobs))


def test_the_same_call_runs_on_a_dask_cluster():
    from distributed import Client, LocalCluster, get_worker

    local = {"host": "127.0.0.1", "protocol": "tcp://", "processes": False}
    quiet = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    quiet["scheduler_kwargs"]["dashboard"] = False
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **local, **quiet) as cluster,
        Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        assert_as_numpy_draws(replicate(make_task(), 20, seed=1))
        addresses = replicate(lambda rng: get_worker().address, 2).values
    assert [address.startswith("tcp://127.0.0.1") for address in addresses] == [True, True]


def test_failures_are_counted_with_their_reason():
    runs = replicate(make_task(), 20, seed=1)
    failed = len(runs.failures)
    assert 0 < failed < runs.n == 20
    assert runs.reasons().to_dict() == {"ArithmeticError: too small": failed}
    assert f"{failed} failed" in repr(runs)


def test_a_task_has_one_blas_thread():
    def threads(rng):
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2):
        assert replicate(threads, 1).values[0] <= {1}


@pytest.mark.parametrize(("terminal", "progress"), [(True, True), (True, False), (False, True)])
def test_progress_shows_only_on_a_terminal(monkeypatch, terminal, progress):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr("eirm.numerics.progress._QUIET_SECONDS", 0)
    replicate(make_task(), 3, progress=progress)
    assert ("0/3" in stream.getvalue()) == (terminal and progress)


@pytest.mark.parametrize("options", [{"n": 0}, {"task": 3}, {"n_jobs": 0}, {"seed": "a"}])
def test_bad_options_are_refused(options):
    with pytest.raises(eirm.OptionError, match=" must be "):
        replicate(**{"task": make_task(), "n": 2} | options)
