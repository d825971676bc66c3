import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

import eirm
from eirm.errors import collect_warnings, warn


def test_a_collector_takes_the_warnings_of_its_own_thread_only():
    with pytest.warns(eirm.EirmWarning, match="elsewhere") as shown:  # noqa: PT031
        filters = list(warnings.filters)
        with collect_warnings() as messages, ThreadPoolExecutor(1) as pool:
            warn("here")
            pool.submit(warn, "elsewhere").result()
            assert warnings.filters == filters
    assert messages == ["here"]
    assert len(shown) == 1
