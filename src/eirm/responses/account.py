"""What a `Responses` holds and what was left out of it, laid out for reading."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from eirm.display import Section, Summarized, Summary
from eirm.errors import listing
from eirm.numerics.cells import Cells, count
from eirm.responses.states import State
from eirm.responses.store import ResponseStore

_TREATMENTS = {"wrong": "scored 0", "missing": "not scored", None: "scored"}


@dataclass(frozen=True, eq=False, repr=False)
class Account(Summarized):
    """Persons and responses in and out, and why.

    Attributes
    ----------
    n_persons, n_items, n_scored : int
        What is held, and how many cells have a score.
    states : DataFrame
        For each state, the number of `responses` and their `treatment`.
    left_out : DataFrame
        The `unit` (rows, persons or items), `count` and `reason` of all that is not held.
    notes : tuple of str
        Choices made while reading.
    """

    n_persons: int
    n_items: int
    n_scored: int
    states: pd.DataFrame
    left_out: pd.DataFrame
    notes: tuple[str, ...]

    @classmethod
    def of(cls, store: ResponseStore) -> "Account":
        """Count the states in a store."""
        counts = [count(store.codes == -state) for state in list(State)[1:]]
        states = pd.DataFrame(
            {
                "responses": [store.codes.size - sum(counts), *counts],
                "treatment": [_TREATMENTS[store.policy.get(s.name.lower())] for s in State],
            },
            index=[state.name.lower() for state in State],
        )
        silent = store.ids[store.codes.max(axis=1) < 0] if any(counts) else ()
        notes = (f"Persons with no answer at all: {listing(silent)}.",) if len(silent) else ()
        scored = int(states["responses"][states["treatment"] != "not scored"].sum())
        left_out = pd.DataFrame(list(store.left_out), columns=["unit", "count", "reason"])
        n_persons, n_items = store.codes.shape
        return cls(n_persons, n_items, scored, states, left_out, (*store.notes, *notes))

    def summary(self) -> Summary:
        """Return the account laid out for reading."""
        title = f"{self.n_persons:,} persons, {self.n_items:,} items, {self.n_scored:,} responses"
        lost = tuple(
            f"{n:,} {u[:-1] if n == 1 else u} ({why})" for u, n, why in self.left_out.values
        )
        sections = [
            Section("States", table=self.states[self.states["responses"] > 0]),
            Section("Left out" if lost else "", lost),
            Section("Notes" if self.notes else "", self.notes),
        ]
        return Summary(title, tuple(sections))


def overview(store: ResponseStore, scores: Cells) -> Summary:
    """Describe the items, the properties and the account."""
    account = Account.of(store).summary()
    scale = f"Scores: 0 to {store.max_scores.max()}"
    if store.marks is not None:
        scale += f", from a key with options {listing(store.marks.options)}"
    lines = [f"Items: {listing(store.items)}", scale]
    if n_scored := count(scores >= 0):
        lines[1] += f"; mean {np.maximum(scores, 0).sum() / n_scored:.3f}"
    lines += [f"Response properties: {listing(store.predictors)}"] if store.predictors else []
    tables = {"Person properties": store.person_table, "Item properties": store.item_table}
    properties = [
        Section(heading, tuple(f"{name}: {_describe(column)}" for name, column in table.items()))
        for heading, table in tables.items()
        if table.shape[1]
    ]
    sections = (Section(lines=tuple(lines)), *properties, *account.sections)
    return Summary(f"Responses: {account.title}", sections)


def _brief(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float | np.floating) else str(value)


def _describe(column: pd.Series) -> str:
    counts = column.value_counts(sort=False).sort_index()
    counts = counts[counts > 0]
    parts = [f"{_brief(value)} ({n:,})" for value, n in counts.iloc[:6].items()]
    if len(counts) > 6:
        span = f"{_brief(counts.index[0])} to {_brief(counts.index[-1])}"
        parts = [f"{len(counts):,} labels" if column.dtype.kind == "O" else span]
    return ", ".join(parts + ([f"{column.isna().sum():,} missing"] if column.hasnans else []))
