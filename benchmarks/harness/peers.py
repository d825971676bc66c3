"""The programs that eirm is timed against."""

import json
import os
import shutil
import subprocess
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar

import pandas as pd

from benchmarks.harness.timing import SECONDS, best_time

_ONE_THREAD = dict.fromkeys(
    (f"{library}_NUM_THREADS" for library in ("OMP", "OPENBLAS", "MKL", "RAYON", "NUMBA")), "1"
)


@dataclass(frozen=True)
class Settings:
    """The command line's options."""

    rscript: str | None
    peer_python: str | None
    slow: bool
    once: bool
    cpu: bool


class NotRunError(Exception):
    """A peer was not asked for, or its interpreter was not named."""


class PeerError(Exception):
    """A peer's process failed."""


@dataclass(frozen=True)
class Peer:
    """What every kind of peer has.

    Attributes
    ----------
    target
        The least ratio of the peer's time to ours; None only shows the ratio.
    tolerance
        The largest absolute difference allowed between the two answers.
    ours
        Replaces the case's `answer`, for a peer that reports other quantities.
    slow
        Run only with ``--slow``.
    """

    name: str
    _: KW_ONLY
    target: float | None = None
    tolerance: float = 1e-3
    ours: Callable[[Any], Any] | None = None
    slow: bool = False


@dataclass(frozen=True)
class Local(Peer):
    """A function of the data, timed in this process. Without `answer` it is only a yardstick."""

    call: Callable[[Any], Any]
    answer: Callable[[Any], Any] | None = None

    def run(self, data: Any, settings: Settings) -> tuple[float, Any]:
        seconds, result = best_time(lambda: self.call(data), settings.once, settings.cpu)
        return seconds, self.answer(result) if self.answer else None


@dataclass(frozen=True)
class _Process(Peer):
    setup: str
    call: str
    answer: str
    option: ClassVar[str]
    script: ClassVar[str]

    def run(self, data: Any, settings: Settings) -> tuple[float, Any]:
        program = shutil.which(getattr(settings, self.option) or "")
        if program is None:
            raise NotRunError(f"needs --{self.option.replace('_', '-')}")
        command = [os.path.abspath(program), str(Path(__file__).with_name(self.script))]
        job = {"setup": self.setup, "call": self.call, "answer": self.answer}
        job |= {"once": settings.once, "cpu": settings.cpu, "seconds": SECONDS}
        with TemporaryDirectory() as name:
            folder = Path(name)
            job["tables"] = {
                key: _write(table, folder / f"{key}.csv") for key, table in _tables(data)
            }
            (folder / "job.json").write_text(json.dumps(job))
            done = subprocess.run(
                command, cwd=folder, env=os.environ | _ONE_THREAD, capture_output=True, text=True
            )
            if done.returncode:
                raise PeerError(done.stderr[-2000:])
            result = json.loads((folder / "result.json").read_text())
        return result["seconds"], result["answer"]


class Python(_Process):
    """Code for the peers' Python: `setup` is not timed, `call` is, and `answer` reads `fit`."""

    option, script = "peer_python", "peer_process.py"


class R(_Process):
    """Code for R: `setup` is not timed, `call` is, and `answer` reads `fit`."""

    option, script = "rscript", "peer_process.R"


def _tables(data: Any) -> list[tuple[str, pd.DataFrame]]:
    if isinstance(data, pd.DataFrame):
        return [("frame", data)]
    scores = pd.DataFrame(data.scores, columns=data.items).astype("Int8").mask(data.scores < 0)
    return [("Y", scores), ("persons", data.person_properties)]


def _write(table: pd.DataFrame, path: Path) -> dict[str, Any]:
    """Write a table with its factors as codes, and return their levels."""
    factors = {name: table[name].cat for name in table.select_dtypes("category")}
    table.assign(**{name: cat.codes for name, cat in factors.items()}).to_csv(path, index=False)
    return {
        name: {"levels": [str(level) for level in cat.categories], "ordered": bool(cat.ordered)}
        for name, cat in factors.items()
    }
