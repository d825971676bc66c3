import csv
import os
import re
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from markdown_it import MarkdownIt

import eirm
from eirm.reporting import export

NAMES = [
    "=1+1", "@SUM(A1)", "-2+3", "a|b", "a_b_c *d*", "$5 or $6", "<script>x</script>", "#N/A",
    "007", "x;=1+1", "[a](b)", "a\\|b", "&amp; `c`", "Größe 数",
]  # fmt: skip
TABLE = pd.DataFrame({"=name": NAMES, "value": np.arange(len(NAMES)) / 3 - 1})


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_csv_marks_what_a_spreadsheet_would_run_and_keeps_numbers(tmp_path):
    export(TABLE, tmp_path / "t.csv")
    header, *rows = read_csv(tmp_path / "t.csv")
    assert header == ["'=name", "value"]
    assert [row[0] for row in rows] == ["'=1+1", "'@SUM(A1)", "'-2+3", *NAMES[3:]]
    assert [float(row[1]) for row in rows] == TABLE["value"].tolist()
    assert '"x;=1+1"' in (tmp_path / "t.csv").read_text("utf-8")


def test_excel_cells_are_text_and_numbers(tmp_path):
    export(TABLE, tmp_path / "t.xlsx")
    text, numbers = openpyxl.load_workbook(tmp_path / "t.xlsx").active.columns
    assert [(cell.value, cell.data_type) for cell in text] == [(n, "s") for n in ["=name", *NAMES]]
    assert [cell.value for cell in numbers[1:]] == pytest.approx(TABLE["value"].tolist())


def test_markdown_renders_as_the_text_that_was_given(tmp_path):
    export(TABLE, tmp_path / "t.md")
    tokens = MarkdownIt("commonmark").enable("table").parse((tmp_path / "t.md").read_text("utf-8"))
    cells = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for cell in cells for child in cell} == {"text"}
    assert ["".join(child.content for child in cell) for cell in cells[2::2]] == NAMES
    assert "$" not in (tmp_path / "t.md").read_text("utf-8")


def test_latex_escapes_text_and_sets_numbers_as_mathematics(tmp_path):
    table = pd.DataFrame({"a_b": [r"[50%] & $x^2$ \input{y}#~", "<|>"], "p": [3e-9, -np.inf]})
    export(table, tmp_path / "t.tex")
    assert (tmp_path / "t.tex").read_text().splitlines() == [
        r"\begin{tabular}{lr}",
        r"\hline",
        r"a\_b & p \\",
        r"\hline",
        r"{[}50\%{]} \& \$x\textasciicircum{}2\$ \textbackslash{}input\{y\}\#\textasciitilde{}"
        r" & $3.00\times10^{-9}$ \\",
        r"\textless{}\textbar{}\textgreater{} & $-\infty$ \\",
        r"\hline",
        r"\end{tabular}",
    ]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".md", ".tex"])
def test_every_kind_of_result_table_exports(tmp_path, suffix):
    exam = eirm.simulate(300, 5, seed=1)
    found = eirm.dif(exam, "group", reference="reference", method=["mh", "std"])
    odd = pd.DataFrame({"a": [None, "x\x01\ny"], "b": pd.array([pd.NA, 1]), "c": [np.inf, np.nan]})
    tables = {"result": found, "wide": found.side_by_side(), "lists/[x]": found.trace, "odd": odd}
    export(tables | {"series": found.consequences(items=["item1"])["gap"]}, tmp_path / f"t{suffix}")
    if suffix == ".xlsx":
        book = pd.read_excel(tmp_path / "t.xlsx", None, engine="openpyxl")
        assert [len(sheet) for sheet in book.values()] == [10, 5, len(found.trace), 2, 2]
        assert book["wide"].columns[:3].tolist() == ["item", "focal", "mh estimate"]
    else:
        text = (tmp_path / f"t{suffix}").read_text("utf-8")
        assert "mh estimate" in text
        assert not re.search(r"\b(nan|None|NA)\b", text)


def test_numbered_ids_are_kept_and_row_numbers_are_not(tmp_path):
    table = pd.DataFrame({"x": [1, 2]}, index=[7, 9])
    export(table, tmp_path / "rows.csv")
    export(table.rename_axis("id"), tmp_path / "ids.csv")
    assert read_csv(tmp_path / "rows.csv") == [["x"], ["1"], ["2"]]
    assert read_csv(tmp_path / "ids.csv") == [["id", "x"], ["7", "1"], ["9", "2"]]


@pytest.mark.parametrize(
    ("table", "name", "message"),
    [
        (TABLE, "t.doc", "must end in"),
        (TABLE, "missing/t.csv", "folder does not exist"),
        (TABLE, "folder.csv", "is a folder"),
        ("text", "t.csv", "is no table"),
        ({}, "t.csv", "no table"),
    ],
)
def test_refusals_name_the_cause(tmp_path, table, name, message):
    (tmp_path / "folder.csv").mkdir()
    with pytest.raises(eirm.OptionError, match=message):
        export(table, tmp_path / name)
    assert os.listdir(tmp_path) == ["folder.csv"]


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_older_file(tmp_path, monkeypatch, failure):
    def write_half(path, content):
        path.write_text("half")
        raise failure

    (tmp_path / "t.csv").write_text("older")
    monkeypatch.setattr(Path, "write_bytes", write_half)
    with pytest.raises((eirm.EirmError, KeyboardInterrupt)):
        export(TABLE, tmp_path / "t.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["older"]


def test_a_private_file_stays_private(tmp_path):
    path = tmp_path / "t.csv"
    path.touch(0o600)
    before = path.stat().st_mode
    export(TABLE, path)
    assert path.stat().st_mode == before


def test_excel_keeps_markup_and_sheets_of_one_name(tmp_path):
    table = pd.DataFrame({"text": ["<r>a & b</r>", "{=1+1}", "http://a.b"]})
    export({"a/b": table, "A?b": table}, tmp_path / "t.xlsx")
    book = pd.read_excel(tmp_path / "t.xlsx", None, engine="openpyxl")
    assert [sheet["text"].tolist() for sheet in book.values()] == [table["text"].tolist()] * 2


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".md", ".tex"])
def test_a_full_disk_is_a_clear_error_and_leaves_the_older_file(tmp_path, suffix):
    resource = pytest.importorskip("resource", reason="Windows has no limit on a file's size")
    path = tmp_path / f"t{suffix}"
    path.write_text("older")
    table = pd.DataFrame(np.random.default_rng(1).random((2000, 5)))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(eirm.EirmError, match="Cannot write"):
            export(table, path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["older"]
