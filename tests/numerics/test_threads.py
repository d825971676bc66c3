from threadpoolctl import threadpool_info, threadpool_limits

from eirm.numerics.threads import single_thread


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
