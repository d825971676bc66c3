"""The two kinds of benchmark: time against peers, and memory against a limit."""

import sys
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchmarks.harness.peers import Local, NotRunError, PeerError, Python, R, Settings
from benchmarks.harness.table import Row, duration, judged, size
from benchmarks.harness.timing import best_time
from eirm.numerics.threads import single_thread, threads


@dataclass(frozen=True)
class Case:
    """Time ``ours(data())``, and check ``answer(result)`` against each peer's numbers."""

    workload: str
    data: Callable[[], Any]
    ours: Callable[[Any], Any]
    answer: Callable[[Any], Any] | None = None
    peers: Sequence[Local | Python | R] = ()

    def rows(self, settings: Settings) -> Iterator[Row]:
        data = self.data()
        with single_thread(), threads(1):
            seconds, result = best_time(lambda: self.ours(data), False, settings.cpu)
            if not self.peers:
                yield Row(self.workload, duration(seconds), "")
            for peer in self.peers:
                yield self._compare(peer, data, seconds, result, settings)

    def _compare(
        self, peer: Local | Python | R, data: Any, seconds: float, result: Any, settings: Settings
    ) -> Row:
        start = (self.workload, duration(seconds))
        try:
            if peer.slow and not settings.slow:
                raise NotRunError("needs --slow")
            peer_seconds, theirs = peer.run(data, settings)
        except NotRunError as reason:
            return Row(*start, peer.name, met=f"not run: {reason}")
        except PeerError as error:
            print(error, file=sys.stderr)
            return Row(*start, peer.name, met="the peer failed", failed=True)
        shown = f"{peer.name} {duration(peer_seconds)}"
        if theirs is not None and np.size(theirs):
            gap = _largest_gap((peer.ours or self.answer)(result), theirs)
            if not gap <= peer.tolerance:
                return Row(*start, shown, met=f"answers differ by {gap:.2g}", failed=True)
        return judged(*start, shown, peer_seconds / seconds, peer.target)


@dataclass(frozen=True)
class Memory:
    """Hold the peak memory of ``ours(data())`` to ``limit(data)`` bytes.

    The peak is what Python and NumPy allocate on top of the data. With `whole_process` it is the
    most that this process ever had resident, which counts compiled libraries, the data and
    earlier benchmarks too (not on Windows).
    """

    workload: str
    data: Callable[[], Any]
    ours: Callable[[Any], Any]
    limit: Callable[[Any], float]
    whole_process: bool = False

    def rows(self, settings: Settings) -> Iterator[Row]:
        data = self.data()
        peak = (_resident if self.whole_process else allocated)(lambda: self.ours(data))
        limit = self.limit(data)
        yield judged(self.workload, size(peak), f"limit {size(limit)}", limit / peak, 1)


def allocated(call: Callable[[], Any]) -> int:
    """Return the most bytes that Python and NumPy hold during a call, beyond those before it."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _resident(call: Callable[[], Any]) -> int:
    from resource import RUSAGE_SELF, getrusage

    call()
    return getrusage(RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _largest_gap(ours: Any, theirs: Any) -> float:
    ours, theirs = (np.asarray(answer, dtype=float).ravel() for answer in (ours, theirs))
    return float(np.abs(ours - theirs).max()) if ours.size == theirs.size > 0 else np.inf
