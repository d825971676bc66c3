"""Run one random task many times, in parallel and reproducibly."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Generic, TypeVar

import numpy as np
import pandas as pd

from eirm.display import Section, Summarized, Summary
from eirm.errors import OptionError
from eirm.numerics.progress import hidden_progress, with_progress
from eirm.numerics.threads import single_thread, thread_count, threads
from eirm.simulation.checks import Seed, count, generator

T = TypeVar("T")
Argument = TypeVar("Argument")


@dataclass(frozen=True, eq=False, repr=False)
class Replications(Summarized, Generic[T]):
    """What `replicate` returns.

    Attributes
    ----------
    values
        What the task returned, in replication order, without the failed replications.
    failures
        The reason for each failure, by replication number from 0.

    Examples
    --------
    >>> runs = replicate(lambda rng: 1 / int(rng.integers(2)), 10, seed=1)
    >>> len(runs.values) + len(runs.failures)
    10
    """

    values: tuple[T, ...]
    failures: dict[int, str]

    @property
    def n(self) -> int:
        """The number of replications that were run, failed ones included."""
        return len(self.values) + len(self.failures)

    def reasons(self) -> pd.Series:
        """Count the failures by reason, the most common first.

        Returns
        -------
        Series
            The number of failures for each reason.

        Examples
        --------
        >>> runs = replicate(lambda rng: 1 / int(rng.integers(2)), 10, seed=1)
        >>> runs.reasons().index.tolist()
        ['ZeroDivisionError: division by zero']
        """
        counts = dict(Counter(self.failures.values()).most_common())
        return pd.Series(counts, name="replications", dtype="int64").rename_axis("reason")

    def summary(self) -> Summary:
        """Say how many replications failed, and why.

        Returns
        -------
        Summary
            Prints as text, and shows as tables in a notebook.

        Examples
        --------
        >>> print(replicate(lambda rng: rng.normal(), 10, seed=1).summary())
        Replications
        <BLANKLINE>
        10 of 10 succeeded and 0 failed.
        """
        line = f"{len(self.values):,} of {self.n:,} succeeded and {len(self.failures):,} failed."
        return Summary("Replications", (Section(lines=(line,), table=self.reasons().to_frame()),))


def replicate(
    task: Callable[[np.random.Generator], T],
    n: int,
    *,
    seed: Seed = None,
    n_jobs: int | None = None,
    progress: bool = True,
) -> Replications[T]:
    """Call ``task(rng)`` `n` times, each time with an independent random generator.

    Replication k gets the k-th child of the seed and runs with BLAS on one thread, so its result
    depends neither on the number of workers nor on `n`.

    Parameters
    ----------
    task
        Takes a NumPy Generator. If it raises an exception, that replication counts as failed
        and the others go on.
    n
        The number of replications.
    seed
        A whole number, a NumPy Generator, or None for fresh randomness.
    n_jobs
        The number of workers; -1 is one for each core. None follows an enclosing
        ``joblib.parallel_config``, which also chooses the backend, and is otherwise one.
    progress
        Show a progress bar in a terminal or a notebook, once a run has lasted a second.

    Returns
    -------
    Replications
        The task's values, and the reason for each failure.

    Examples
    --------
    >>> runs = replicate(lambda rng: rng.normal(size=25).mean(), 400, seed=1)
    >>> len(runs.values), runs.failures, round(float(np.std(runs.values)), 1)
    (400, {}, 0.2)
    """
    n = count("The number of replications", n)
    if not callable(task):
        raise OptionError(f"task must be a function of a random generator, not {task!r}.")
    parent = generator(seed)
    generators = (parent.spawn(1)[0] for _ in range(n))
    return run_each(task, generators, n, n_jobs=n_jobs, progress=progress)


def run_each(
    task: Callable[[Argument], T],
    arguments: Iterable[Argument],
    n: int,
    *,
    n_jobs: int | None = None,
    progress: bool = True,
) -> Replications[T]:
    """Call `task` on each of `n` arguments, with the workers and the failures of `replicate`."""
    from joblib import Parallel, delayed, effective_n_jobs

    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise OptionError(f"n_jobs must be a number of workers, or -1 for all, not {n_jobs!r}.")
    n_threads = thread_count() if effective_n_jobs(n_jobs) == 1 else 1
    calls = (delayed(_attempt)(task, argument, n_threads) for argument in arguments)
    values, failures = [], {}
    # Workers that are threads share one BLAS: the outer limit stops one lifting another's.
    with single_thread():
        outcomes = Parallel(n_jobs=n_jobs, return_as="generator")(calls)
        if progress:
            outcomes = with_progress(outcomes, n)
        for number, (value, reason) in enumerate(outcomes):
            if reason is None:
                values.append(value)
            else:
                failures[number] = reason
    return Replications(tuple(values), failures)


def _attempt(
    task: Callable[[Argument], T], argument: Argument, n_threads: int
) -> tuple[T | None, str | None]:
    try:
        with single_thread(), threads(n_threads), hidden_progress():
            return task(argument), None
    except Exception as error:
        return None, f"{type(error).__name__}: {error}"
