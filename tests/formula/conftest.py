from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from eirm.formula import build_design, complete_rows, parse


@pytest.fixture(scope="session")
def table():
    return pd.read_csv(Path(__file__).parents[1] / "reference/formula/data.csv")


@pytest.fixture
def data(table):
    return table.copy()


@pytest.fixture(scope="session")
def build():
    """From the right side of a formula to its design and recipe, as a fit goes."""

    def run(right, frame, **options):
        formula = parse(f"y ~ {right}")
        extra = [*options.get("split_by", ()), *{options.get("person")} & set(frame.columns)]
        return build_design(formula, complete_rows(formula, frame, extra)[0], **options)

    return run


@pytest.fixture(scope="session")
def expand():
    """The long design matrix at one step, with the offset as its last column."""

    def run(design, step=0):
        types, persons = design.types, design.persons
        rows = step * (types.index.max() + 1) + types.index
        by_type = np.column_stack([types.matrix.toarray(), types.offset])[rows]
        by_person = np.column_stack([persons.matrix.toarray(), persons.offset])
        return by_type + by_person[persons.index[design.person]]

    return run
