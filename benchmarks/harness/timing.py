"""The timing rule. It imports nothing of eirm, as the peers' Python uses it too."""

import time
from collections.abc import Callable
from typing import Any

SECONDS = 2.0


def best_time(call: Callable[[], Any], once: bool, cpu: bool) -> tuple[float, Any]:
    """Warm up, repeat for `SECONDS`, and return the shortest time and the last result."""
    clock = time.process_time if cpu else time.perf_counter
    if not once:
        call()
    times: list[float] = []
    while not times or (not once and sum(times) < SECONDS):
        start = clock()
        result = call()
        times.append(clock() - start)
    return min(times), result
