"""Results on stdout; warnings, errors and progress on stderr."""

import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from tqdm import tqdm

_QUIET_SECONDS = 1.5
_TICK_SECONDS = 0.5


class Console:
    """Prints messages a line each. While entered, a terminal also shows the step and its time."""

    def __init__(self, reword: Callable[[str], str]) -> None:
        self._reword = reword
        self._told: set[str] = set()
        self._step = "Starting"
        self._line: tqdm | None = None
        self._lock = threading.Lock()
        self._done = threading.Event()
        # A fit is one long call, so the clock needs a thread of its own.
        self._clock = threading.Thread(target=self._tick, daemon=True)

    def __enter__(self) -> "Console":
        if sys.stderr.isatty():
            from tqdm import tqdm

            self._line = tqdm(
                bar_format="{desc} [{elapsed}]", delay=_QUIET_SECONDS, leave=False, miniters=0
            )
            self._clock.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._line is not None:
            self._done.set()
            self._clock.join()
            self._line.close()
            self._line = None

    def step(self, name: str) -> None:
        """Name the work that starts now."""
        self._step = name

    def show(self, result: object) -> None:
        """Print a result."""
        self._print(str(result), sys.stdout)

    def tell(self, kind: str, message: str) -> None:
        """Print a warning or an error on one line, once."""
        line = f"eirm: {kind}: {' '.join(self._reword(message).split())}"
        if line not in self._told:
            self._told.add(line)
            self._print(line, sys.stderr)

    def _print(self, text: str, stream: TextIO) -> None:
        with self._lock:
            if self._line is not None:
                self._line.clear()
            print(text, file=stream, flush=True)

    def _tick(self) -> None:
        assert self._line is not None
        while not self._done.wait(_TICK_SECONDS):
            with self._lock:
                self._line.set_description_str(self._step, refresh=False)
                self._line.update(0)
