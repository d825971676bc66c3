from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from eirm import DataError, read_responses
from eirm.responses import State

DATA = Path(__file__).parent / "data"
SCORES = [[0, 1], [1, 1], [-1, 0], [1, 0]]


def test_sas_files(tmp_path):
    frame = pd.DataFrame(SCORES, columns=["Q1", "Q2"]).replace(-1, np.nan).assign(id=list("abcd"))
    pyreadstat.write_xport(frame, str(tmp_path / "exam.xpt"))
    for path in (tmp_path / "exam.xpt", DATA / "exam.sas7bdat"):
        assert read_responses(path, person="id").scores.tolist() == SCORES


def test_a_workspace_with_other_objects_and_matrix_columns():
    responses = read_responses(DATA / "workspace.RData", "Q*", person="id")
    assert responses.scores.tolist() == SCORES
    assert responses.person_properties.to_dict("list") == {
        "z": [-2, -1, 0, 3],
        "basis.1": [1, 2, 3, 4],
        "basis.2": [5, 6, 7, 8],
    }


def test_havens_labels_apply_to_every_column():
    responses = read_responses(DATA / "labelled.rds", item="item")
    assert responses.items.tolist() == ["sum", "area"]
    assert responses.scores.tolist() == [[1, 0], [0, 1]]
    assert responses.states[1, 0] == State.OMITTED
    assert list(responses.groups("sex")) == ["Girl", "Boy"]
    np.testing.assert_equal(list(responses.groups("area")), ["North", np.nan])
    np.testing.assert_equal(responses.values("age"), [10, np.nan])


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ({1: "Urdu", 2: "Thai", 3: "Zulu"}, ["Urdu", "Thai", "Zulu", "4"]),
        ({1: "low", 4: "high"}, [1, 2, 3, 4]),
        ({4: "Missing"}, [1, 2, 3, np.nan]),
        ({1: "a", 2: "b", 3: "other", 4: "other"}, ["a", "b", "other (3)", "other (4)"]),
    ],
)
def test_value_labels_of_a_property(tmp_path, labels, expected):
    frame, path = pd.DataFrame({"x": [1, 2, 3, 4], "Q1": 1}), str(tmp_path / "exam.sav")
    pyreadstat.write_sav(frame, path, variable_value_labels={"x": labels})
    np.testing.assert_equal(list(read_responses(path, "Q1").values("x")), expected)


@pytest.mark.parametrize("labels", [("Correct", "Partial", "Wrong"), ("Wrong", "Right", "Unsure")])
def test_value_labels_that_are_no_order_of_scores(tmp_path, labels):
    frame, path = pd.DataFrame({"Q1": [0, 1, 2]}), str(tmp_path / "exam.sav")
    pyreadstat.write_sav(frame, path, variable_value_labels={"Q1": dict(enumerate(labels))})
    with pytest.raises(DataError, match="no order of scores"):
        read_responses(path)
    assert read_responses(path, coding={0: 2, 1: 1, 2: 0}).scores.ravel().tolist() == [2, 1, 0]


@pytest.mark.parametrize(
    ("labels", "scores"),
    [(("Wrong", "Partial", "Correct"), [0, 1, 2]), (("Wrong", "Right", "Missing"), [0, 1, -1])],
)
def test_value_labels_that_agree_with_their_codes(tmp_path, labels, scores):
    frame, path = pd.DataFrame({"Q1": [0, 1, 2]}), str(tmp_path / "exam.sav")
    pyreadstat.write_sav(frame, path, variable_value_labels={"Q1": dict(enumerate(labels))})
    assert read_responses(path).scores.ravel().tolist() == scores
