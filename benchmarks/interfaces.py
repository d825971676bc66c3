"""Time every public call through each interface, at several sizes, and print Markdown tables."""

import argparse
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import eirm
from benchmarks._calls import CALLS, Call, Exam
from benchmarks.harness.cases import allocated
from benchmarks.harness.table import duration, size, times
from eirm.numerics.threads import single_thread, threads

MOST_GROWTH, MOST_START_UP = 12, 1.3
_SECONDS = 0.15
_BASELINE = "import pandas, scipy.linalg, formulaic"
_MISSED = " (missed)"

# These refit for every item or replication, and so get smaller exams.
_REFITTING = ("dif, irt_lr", "difficulty_dif", "power", "plots.difficulty_dif", "plots.power")

# Each design with the starts of the names of the calls that it tries.
_ANALYSES = ("fit_irt, 2PL", "dif, eirm", "dif, mh", "dif, sibtest", "item_")
_DESIGNS = {
    "Bank: 20,000 x 2,000, 40 each": (
        {"n_persons": 20_000, "n_items": 2_000, "booklets": 100},
        ("Responses", "fit", "dif, eirm", "dif, mh", "dif, sibtest", "item_analysis", "cfa"),
    ),
    "30 groups: 33,000 x 34": (
        {"n_persons": 33_000, "n_items": 34, "groups": 30},
        (*_ANALYSES, "dbf", "report"),
    ),
    "310,000 x 52": (
        {"n_persons": 310_000, "n_items": 52},
        (*_ANALYSES, "cfa", "scree", "person_fit", "q3", "report"),
    ),
}

Clock = Callable[[], float]
Cells = list[str]
Shape = tuple[int, int]


def shortest(call: Callable[[], Any], clock: Clock, seconds: float = _SECONDS) -> float:
    """Repeat a call for some time, and at least once."""
    taken: list[float] = []
    while sum(taken) < seconds:
        start = clock()
        call()
        taken.append(clock() - start)
    return min(taken)


def growth(calls: list[Call], folder: Path, clock: Clock) -> Iterator[Cells]:
    """Time each call on a small exam, a large one, and ten times its persons or its items."""
    chosen = [call for call in calls if not call.name.startswith(_REFITTING)]
    return _grown(chosen, partial(Exam, folder), clock, (470, 13), (4_300, 17))


def refitting(calls: list[Call], folder: Path, clock: Clock) -> Iterator[Cells]:
    """Do the same for the calls that fit many models, on exams with guessing."""
    chosen = [call for call in calls if call.name.startswith(_REFITTING)]
    return _grown(chosen, partial(Exam, folder, model="3pl"), clock, (410, 8), (1_100, 9))


def _grown(
    calls: list[Call], make: Callable[..., Exam], clock: Clock, least: Shape, base: Shape
) -> Iterator[Cells]:
    persons, items = base
    shapes = [least, base, (10 * persons, items), (persons, 10 * items)]
    exams = [make(*shape) for shape in shapes]
    titles = [f"{n:,} x {k}" for n, k in shapes]
    yield ["Call", "Interface", *titles[:3], "Growth", "Memory", "Growth", titles[3], "Growth"]
    for call in calls:
        ready = [call.prepare(exam) for exam in exams]
        ready[0]()  # the first call pays for imports
        small, large, tall, wide = (shortest(one, clock) for one in ready)
        memory = [allocated(one) for one in ready[1:3]]
        yield [
            *(call.name, call.interface, duration(small), duration(large)),
            *(duration(tall), _judged(tall / large, MOST_GROWTH)),
            *(size(memory[1]), _judged(memory[1] / memory[0], MOST_GROWTH)),
            *(duration(wide), times(wide / large)),
        ]


def designs(calls: list[Call], folder: Path, clock: Clock) -> Iterator[Cells]:
    """Time the main calls on an item bank, on many groups and on a national exam."""
    yield ["Exam", "Call", "Interface", "Time"]
    for title, (options, names) in _DESIGNS.items():
        exam = Exam(folder, **options)
        for call in (call for call in calls if call.name.startswith(names)):
            try:
                shown = duration(shortest(call.prepare(exam), clock))
            except eirm.TooLargeError:
                shown = "past its limit"
            yield [title, call.name, call.interface, shown]


def start_up(calls: list[Call], folder: Path, clock: Clock) -> Iterator[Cells]:
    """Time new processes, in turns, against one that imports the libraries that eirm needs."""
    judged = {code: ["-c", code] for code in (_BASELINE, "import eirm", "import eirm; eirm.fit")}
    commands = judged | {f"eirm {word}": ["-m", "eirm", word] for word in ("--help", "demo")}
    clock = _children_time if clock is time.process_time else clock
    run = partial(subprocess.run, check=True, capture_output=True, cwd=folder)
    taken = dict.fromkeys(commands, float("inf"))
    for name in [*commands] * 3:
        once = shortest(partial(run, [sys.executable, *commands[name]]), clock, 1e-9)
        taken[name] = min(taken[name], once)
    yield ["Start-up", "Time", "Ratio"]
    for name, seconds in taken.items():
        ratio = seconds / taken[_BASELINE]
        shown = _judged(ratio, MOST_START_UP) if name in judged else ""
        yield [f"`{name}`", duration(seconds), shown]


def _children_time() -> float:
    return os.times().children_user + os.times().children_system


def _judged(ratio: float, most: float) -> str:
    return times(ratio) + _MISSED * (ratio > most)


def _show(rows: Iterable[Cells]) -> bool:
    """Print a table as its rows arrive, and tell whether any missed a target."""
    missed = False
    for number, cells in enumerate(rows):
        print("| " + " | ".join(cells) + " |" + ("\n|" + "---|" * len(cells)) * (not number))
        sys.stdout.flush()
        missed |= any(cell.endswith(_MISSED) for cell in cells)
    print()
    return missed


def main() -> int:
    tables = {"growth": growth, "refitting": refitting, "designs": designs, "start-up": start_up}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.interfaces", description=__doc__)
    add = parser.add_argument
    add("--table", action="append", choices=tables, help="may be repeated; all by default")
    add("--only", default="", metavar="TEXT", help="calls whose name holds this text")
    add("--cpu", action="store_true", help="count processor time, for a busy machine")
    args = parser.parse_args()
    calls = [call for call in CALLS if args.only in call.name]
    if not calls:
        parser.error(f"no call's name holds {args.only!r}")
    clock = time.process_time if args.cpu else time.perf_counter
    warnings.simplefilter("ignore", eirm.EirmWarning)
    with TemporaryDirectory() as folder, single_thread(), threads(1):
        missed = [_show(tables[name](calls, Path(folder), clock)) for name in args.table or tables]
    return int(any(missed))


if __name__ == "__main__":
    sys.exit(main())
