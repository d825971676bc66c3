import json
from pathlib import Path

import pandas as pd
import pytest

import eirm

REFERENCE = Path(__file__).parents[1] / "reference" / "differential"


@pytest.fixture(scope="session")
def from_r():
    return json.loads((REFERENCE / "observed.json").read_text())


@pytest.fixture
def exam_frame():
    """12 items, with uniform DIF on q2 and non-uniform DIF on q6, and two polytomous ones."""
    return pd.read_csv(REFERENCE / "exam.csv")


@pytest.fixture
def observed_exam(exam_frame):
    return eirm.Responses.from_wide(exam_frame, items=[f"q{k}" for k in range(1, 13)])
