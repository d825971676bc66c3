"""``eirm fit --save`` and ``eirm score`` give the library's numbers."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference.saved.kinds import RASCH, exam, fitted

import eirm
from eirm.cli import main

NEW = exam(5, seed=2)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def wide(frame, response="y"):
    return frame.pivot(index="id", columns="item", values=response)


def scored(*argv):
    assert main(["score", "bank.json", *argv, "-o", "scores.csv"]) == 0
    return pd.read_csv("scores.csv", index_col=0)


@pytest.mark.parametrize(
    ("kind", "response"),
    [("rasch", "y"), ("irt_3pl", "y"), ("graded", "score"), ("irt_mixed", "mixed")],
)
def test_wide_and_long_files_and_single_candidates_get_the_same_scores(kind, response):
    fitted(kind).save("bank.json")
    expected = fitted(kind).abilities(data=NEW)
    NEW.to_csv("long.csv", index=False)
    wide(NEW, response).iloc[:, ::-1].to_csv("wide.csv")
    wide(NEW, response).tail(1).to_csv("one.csv")
    wide(NEW, response).rename(columns=str.upper).to_csv("capitals.csv")
    for name, rows in [("long.csv", 5), ("capitals.csv", 5), ("wide.csv", 5), ("one.csv", 1)]:
        scores = scored(name)
        assert scores.index.tolist() == expected.index[-rows:].tolist()
        assert_allclose(scores, expected.tail(rows), atol=1e-8)


@pytest.mark.parametrize("kind", ["rasch", "irt_3pl"])
def test_no_person_and_no_column_is_dropped_in_silence(kind, capsys):
    fitted(kind).save("bank.json")
    table = wide(NEW).rename(columns={"f": "f2"}).astype(float)
    table.iloc[1] = np.nan
    table.to_csv("wide.csv")
    assert scored("wide.csv").index.tolist() == table.index.tolist()
    assert "not scored: 'f2'" in capsys.readouterr().out
    NEW.assign(y=NEW["y"].mask(NEW["id"] == table.index[1])).to_csv("long.csv", index=False)
    assert scored("long.csv").index.tolist() == table.index.tolist()


def test_a_year_of_keyed_answers():
    for name, frame in [("first.csv", exam()), ("new.csv", NEW), ("one.csv", NEW.head(6))]:
        wide(frame.assign(y=np.where(frame["y"], "A", "B"))).to_csv(name)
    reading = ["--person", "id", "--items", "a:f", "--key", "AAAAAA"]
    assert main(["fit", "first.csv", "2pl", *reading, "--save", "bank.json", "-o", "i.csv"]) == 0
    model = eirm.fit_irt(exam(), "2pl", person="id", response="y")
    scores = scored("new.csv", *reading, "--method", "wle", "--scale", "500,100")
    assert_allclose(scores["scaled"], 500 + 100 * model.abilities("wle", NEW)["ability"], atol=0.01)
    assert_allclose(scored("one.csv", *reading), model.abilities(data=NEW.head(6)), atol=1e-4)
    assert_allclose(scored("--items", "b:d"), model.score_table(items=list("bcd")), atol=1e-4)
    for bank in ("bank.json", "i.csv"):
        assert main(["fit", "first.csv", "2pl", *reading, "--bank", bank, "--save", "2.json"]) == 0
        assert_allclose(eirm.load("2.json").items[["a", "b"]], model.items[["a", "b"]], atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "at"), [("irt_groups", {"group": "M"}), ("facets", {"ses": 0.5, "rater": "R2"})]
)
def test_a_table_for_one_group(kind, at):
    fitted(kind).save("bank.json")
    options = [f"--at={name}={value}" for name, value in at.items()]
    assert_allclose(scored(*options), fitted(kind).score_table(at=at))


@pytest.mark.parametrize(
    ("argv", "words"),
    [
        (["score", "bank.json", "other.csv"], "no column that is named as"),
        (["score", "new.csv", "bank.json"], "not a model"),
        (["score", "bank.json", "new.csv", "-o", "new.csv"], "new.csv"),
        (["score", "bank.json", "--scale", "500"], "--scale takes"),
        (["fit", "new.csv", RASCH, "--save", "model.pkl"], ".json"),
        (["fit", "new.csv", RASCH, "--bank", "bank.json", "--save", "bank.json"], "bank.json"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_no_file(argv, words, capsys):
    fitted("rasch").save("bank.json")
    NEW.to_csv("new.csv", index=False)
    wide(NEW).add_prefix("Q").to_csv("other.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(argv) == 1
    assert words in capsys.readouterr().err
    assert before == {path: path.read_bytes() for path in Path().iterdir()}
