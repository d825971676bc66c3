"""Predictions do not depend on how their rows are cut into runs, or merged."""

import pandas as pd
import pytest

import eirm
from eirm.results.margins import intervals


@pytest.fixture(scope="module")
def model():
    exam = eirm.simulate(120, 6, model="pcm", missing=0.1, seed=2)
    return eirm.fit("response ~ step + group + (1|person) + (1|item)", exam, family="adjacent")


@pytest.mark.parametrize("effects", ["conditional", "marginal", ["item"]])
def test_short_runs_of_single_rows_give_the_same_table(model, monkeypatch, effects):
    expected = model.predict(effects=effects, scale="categories", interval=0.9)
    monkeypatch.setattr(intervals, "_ROWS_IN_CACHE", 1)
    monkeypatch.setattr(intervals, "_equal_predictors", lambda design: None)
    table = model.predict(effects=effects, scale="categories", interval=0.9)
    pd.testing.assert_frame_equal(table, expected, rtol=1e-7)
