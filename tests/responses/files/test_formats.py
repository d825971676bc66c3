import sys

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
import rdata

from eirm import DataError, EirmError, EirmWarning, read_responses
from eirm.responses import State, read_table

ROWS = [
    ["id", "school", "weight", "Q1", "Q2", "Q3"],
    ["001", "Zürich", "1.5", "A", "B", "C"],
    ["002", "Genève", "0.75", "B", "", "C"],
    ["010", "Zürich", "1250.25", "A", "C", ""],
]
LONG = [["id", "school", "weight", "item", "response"]] + [
    [*row[:3], item, cell]
    for row in ROWS[1:]
    for item, cell in zip(ROWS[0][3:], row[3:], strict=True)
]
KEY = [["item", "key"], ["Q1", "A"], ["Q2", "B"], ["Q3", "C"]]


def joined(rows, separator=",", cell="{}", end="\n"):
    return "".join(separator.join(map(cell.format, row)) + end for row in rows)


def saved(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def assert_clean(responses):
    assert responses.persons.tolist() == ["001", "002", "010"]
    assert responses.scores.tolist() == [[1, 1, 1], [0, 0, 1], [1, 0, 0]]
    assert list(responses.groups("school")) == ["Zürich", "Genève", "Zürich"]
    assert responses.weights("weight").tolist() == [1.5, 0.75, 1250.25]


STYLES = {
    "plain": joined,
    "tabs": lambda rows: joined(rows, "\t"),
    "decimal comma": lambda rows: joined(rows, ";").replace(".", ",").replace("1250", "1.250"),
    "quoted": lambda rows: joined(rows, cell='"{}"').replace("1250", "1,250"),
    "padded": lambda rows: joined(rows, cell=" {} "),
    "windows": lambda rows: joined(rows, end="\r\n").encode("utf-8-sig"),
    "doubled line ends": lambda rows: joined(rows, end="\r\r\n"),
    "old mac": lambda rows: joined(rows, end="\r"),
    "utf-16": lambda rows: joined(rows, "\t").encode("utf-16"),
    "windows-1252": lambda rows: joined(rows).encode("cp1252"),
    "two files joined": lambda rows: joined([*rows[:2], rows[0], *rows[2:]]),
    "upper header": lambda rows: joined(rows[:1]).upper() + joined(rows[1:]),
    "title": lambda rows: "Spring exam, grade 4\nExported:,today\n\n" + joined(rows),
    "sep line": lambda rows: "sep=;\n" + joined(rows, ";"),
    "empty rows": lambda rows: joined([*rows[:2], [], [" "], *rows[2:], [""] * len(rows[0])]),
    "empty column": lambda rows: joined(rows, end=",\n"),
    "totals": lambda rows: joined([*rows, ["Total", *[""] * (len(rows[0]) - 1)]]),
}


@pytest.mark.parametrize("style", STYLES)
def test_files_as_people_save_them(tmp_path, style):
    wide, long, key = (
        saved(tmp_path / f"{at}.CSV", STYLES[style](rows))
        for at, rows in enumerate([ROWS, LONG, KEY])
    )
    assert_clean(read_responses(wide, person="id", key=key))
    assert_clean(read_responses(long, person="id", item="item", key=key))


def test_rows_left_out_are_counted_and_errors_give_the_line(tmp_path):
    rows = [["Exam"], [], *ROWS[:2], [], ["key", "", "", *"ABC"], *ROWS[2:]]
    responses = read_responses(saved(tmp_path / "a.csv", joined(rows)), "Q1:Q3", person="id")
    assert_clean(responses)
    counts = responses.account.left_out.set_index("reason")["count"].to_dict()
    assert counts == {"above the header": 2, "empty": 1, "the key": 1}
    rows.append(["011", "Bern", "1", *"A?C"])
    with pytest.raises(DataError, match=r"'\?' in row 9 \(person '011'\), item 'Q2'"):
        read_responses(saved(tmp_path / "a.csv", joined(rows)), "Q1:Q3", person="id")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b,c\n1,0,1\n1,0\n", "Row 3 has 2 fields"),
        ("a,b,c\n1,0,1\n1,0,1,1\n", "Row 3 has 4 fields"),
        ("a,b\n" + "1,0\n" * 300 + "1,0,1\n", "line 302"),
        ("a,b\n" + "1,0\n" * 11_000 + "1\n", "Row 11002 has 1 field"),
        ("id,a,b\n1,1,0,1\n2,1,0,0\n", "Row 2 has 4 fields"),
        ("a,a,b\n1,0,1\n", "more than once: 'a'"),
        ('a,b\n"1,400",1\n12,0\n', "decimal="),
        ("", "no table"),
    ],
    ids=range(8),
)
def test_files_that_cannot_be_read_one_way(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        read_table(saved(tmp_path / "a.csv", content))


def test_numbers_codes_and_labels(tmp_path):
    path = saved(tmp_path / "a.csv", "zip;pay;aid;w\n01067;1.400;None;17,468\n20095;900;NA;n/a\n")
    table = read_table(path, decimal=",")
    assert table.iloc[0].tolist() == ["01067", 1400, "None", 17.468]
    assert table.iloc[1].isna().tolist() == [False, False, True, True]
    with pytest.raises(DataError, match=r"'1\.400' could mark decimals or thousands"):
        read_table(path)
    states = read_responses(saved(path, "a,b,c\nNA,,1\n"), omitted="", not_presented="NA").states
    assert states.tolist() == [[State.NOT_PRESENTED, State.OMITTED, State.ANSWERED]]


def test_row_names_and_no_header(tmp_path):
    path = saved(tmp_path / "a.csv", '"","a","b"\n"1",0,1\n"2",1,1\n')
    assert read_responses(path).scores.tolist() == [[0, 1], [1, 1]]
    responses = read_responses(saved(path, "0 1 1\n1 0 1\n"), header=False)
    assert responses.to_wide().to_dict("list") == {"V1": [0, 1], "V2": [1, 0], "V3": [1, 1]}


def test_scanner_files(tmp_path):
    lines = [
        "KEY            ABC",
        "001 Zürich 1.5 ABC  ",
        "002 Genève .75 B C",
        "",
        "010 Zürich 2   AC ",
    ]
    layout = "id:1-3, school:5-10, weight:12-14, answers:16-18"
    path = saved(tmp_path / "scan.dat", "\r\n".join(lines) + "\r\n\x1a")
    responses = read_responses(path, layout=layout, person="id")
    assert responses.scores.tolist() == [[1, 1, 1], [0, 0, 1], [1, 0, 0]]
    assert responses.weights("weight").tolist() == [1.5, 0.75, 2]
    with pytest.raises(DataError, match=r"row 6 \(person '011'\) has 4"):
        read_responses(
            saved(path, "\n".join([*lines, "011 Bern   1   ABCA"])), layout=layout, person="id"
        )
    path = saved(path, "id,marks\n1, 23\n2,023\n")
    key = saved(tmp_path / "key.txt", "123\n")
    assert (
        read_responses(path, answers="marks", key=key, omitted=[0, ""]).scores.tolist()
        == [[0, 1, 1]] * 2
    )


def test_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the exam"])
    typed = [[*row[:2], float(row[2]), *row[3:], "4b"] for row in ROWS[1:]]
    for name, rows in {"Marks": [["Exam"], [], [*ROWS[0], "class"], *typed], "Key": KEY}.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book["Marks"].merge_cells("G4:G6")
    path = tmp_path / "book.xlsx"
    book.save(path)
    responses = read_responses(path, person="id", key=path)
    assert_clean(responses)
    assert list(responses.groups("class")) == ["4b"] * 3
    assert read_table(f"{path}#key").to_numpy().tolist() == KEY[1:]
    with pytest.raises(DataError, match="found 'Marks', 'Key'"):
        read_table(path)


@pytest.mark.parametrize(
    ("suffix", "write"),
    [
        (".parquet", lambda frame, path: frame.set_index("id").to_parquet(path)),
        (".feather", pd.DataFrame.to_feather),
        (".sav", pyreadstat.write_sav),
        (".dta", pyreadstat.write_dta),
        (".rds", lambda frame, path: rdata.write_rds(path, frame)),
        (".RData", lambda frame, path: rdata.write_rda(path, {"exam": frame, "n": 3})),
    ],
)
def test_typed_files(tmp_path, suffix, write):
    path = str(tmp_path / f"exam{suffix}")
    write(pd.DataFrame(ROWS[1:], columns=ROWS[0], dtype=object).astype({"weight": float}), path)
    assert_clean(read_responses(path, "Q*", person="id", key="ABC"))
    with pytest.raises(DataError, match="Cannot read"):
        read_responses(saved(tmp_path / f"damaged{suffix}", "not that kind of file"))


def test_row_names_are_no_item(tmp_path):
    pd.DataFrame({"a": [0, 1]}, index=["1", "2"]).to_parquet(tmp_path / "a.parquet")
    assert read_responses(tmp_path / "a.parquet").items.tolist() == ["a"]


def test_totals_under_an_id_column_that_is_not_first(tmp_path):
    path = saved(tmp_path / "a.csv", "g,id,q\nF,1,1\nM,2,0\n,Total,1\n")
    assert read_responses(path, "q", person="id").persons.tolist() == ["1", "2"]


def test_spss_labels_and_missing_codes(tmp_path):
    path = str(tmp_path / "exam.sav")
    frame = pd.DataFrame({"sex": [2, 1, 9], "age": [10, 99, 11], "Q1": [1, 9, 8], "Q2": [2, 6, 1]})
    codes = {1: "A", 2: "B*", 6: "Not reached", 9: "Omitted or invalid"}
    labels = {"sex": {1: "Girl", 2: "Boy", 9: "Omitted"}, "Q1": codes, "Q2": codes}
    missing = {"sex": [9], "age": [{"lo": 90, "hi": 99}], "Q1": [8, 9], "Q2": [6]}
    pyreadstat.write_sav(frame, path, variable_value_labels=labels, missing_ranges=missing)
    responses = read_responses(path, "Q*", key="AB")
    assert responses.groups("sex").categories.tolist() == ["Girl", "Boy"]
    assert responses.groups("sex").codes.tolist() == [1, 0, -1]
    np.testing.assert_equal(responses.values("age"), [10, np.nan, 11])
    assert responses.scores.tolist() == [[1, 1], [0, 0], [-1, 0]]
    assert responses.states[1].tolist() == [State.OMITTED, State.NOT_REACHED]
    assert read_responses(path, "Q*", key="12", multiple=9).states[1, 0] == State.MULTIPLE


def test_stata_labels_and_missing_codes(tmp_path):
    path = str(tmp_path / "exam.dta")
    frame = pd.DataFrame({"sex": [2, "a"], "Q1": ["b", 0], "Q2": [1, "a"]})
    labels = {"sex": {1: "Girl", 2: "Boy"}, "Q1": {"b": "omitted"}}
    missing = {"sex": ["a"], "Q1": ["b"], "Q2": ["a"]}
    pyreadstat.write_dta(frame, path, variable_value_labels=labels, missing_user_values=missing)
    responses = read_responses(path, "Q*")
    assert responses.groups("sex").codes.tolist() == [0, -1]
    assert responses.scores.tolist() == [[0, 1], [0, -1]]


def test_missing_file_and_missing_reader(tmp_path, monkeypatch):
    with pytest.raises(DataError, match="no such file"):
        read_responses(tmp_path / "exam.sav")
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(EirmError, match=r"eirm\[spss\]"):
        read_responses(saved(tmp_path / "exam.sav", ""))


def test_na_among_initials_is_a_label(tmp_path):
    path = saved(tmp_path / "a.csv", "region,id,sex,q\nNA,1,NA,1\nEU,1,F,0\nAPAC,2,None,NA\n")
    with pytest.warns(EirmWarning, match="'region', 'NA' is read as a label"):
        responses = read_responses(path, "q")
    assert list(responses.groups("region")) == ["NA", "EU", "APAC"]
    assert responses.groups("sex").codes.tolist() == [-1, 0, 1]
    with pytest.warns(EirmWarning, match="'region', 'NA' is read as a label"):
        assert read_responses(path, "q", person=["region", "id"]).persons[0] == "NA:1"


@pytest.mark.filterwarnings("ignore:Column 'standard' is read as labels")
def test_item_table_keeps_section_numbers_and_its_last_item(tmp_path):
    path = saved(
        tmp_path / "a.csv", "item,standard,area\nsum,1.1,number\nx,1.10,data\nmean,1.2,data\n"
    )
    responses = read_responses(
        saved(tmp_path / "b.csv", "sum,x,mean\n1,0,1\n"), item_properties=path
    )
    assert responses.bundles("standard") == {"1.1": ["sum"], "1.10": ["x"], "1.2": ["mean"]}


def test_person_column_in_any_case(tmp_path):
    path = saved(tmp_path / "a.csv", "Person,q\n007,1\n")
    assert read_responses(path).persons.tolist() == ["007"]


def test_an_option_label_is_no_state(tmp_path):
    path, labels = str(tmp_path / "exam.sav"), {1: "a multiple of 3", 2: "Double it", 3: "vomit"}
    pyreadstat.write_sav(
        pd.DataFrame({"Q1": [1, 2, 3]}), path, variable_value_labels={"Q1": labels}
    )
    assert read_responses(path, key="1").choices.tolist() == [[0], [1], [2]]


def test_summary_rows_are_no_persons(tmp_path):
    path = saved(tmp_path / "a.csv", "id,a,b\nMax points,1,2\n1,1,0\n2,1,1\nTotal,2,1\nN,2,2\n")
    responses = read_responses(path, person="id")
    assert responses.persons.tolist() == ["1", "2"]
    assert responses.account.left_out["count"].tolist() == [3]
    path = saved(path, "name,a\nMax,0\nLee,0\nMin,1\nKim,1\n")
    assert read_responses(path, person="name").persons.tolist() == ["Max", "Lee", "Min", "Kim"]


@pytest.mark.parametrize("line", ["003 ABCDA M", "003 ABC M"])
def test_shifted_line_with_a_field_after_the_answers(tmp_path, line):
    path = saved(tmp_path / "scan.dat", f"001 ABCD F\n002 AB   M\n{line}\n")
    with pytest.raises(DataError, match="Rows 3 have a character in column 9"):
        read_responses(path, layout="id:1-3, answers:5-8, sex:10", person="id", key="ABCD")


def test_true_and_false_are_options_of_a_key(tmp_path):
    path = saved(tmp_path / "a.csv", "a,b\nTRUE,True\nFALSE,\nTRUE,False\n")
    assert read_responses(path, key=[True, "false"]).scores.tolist() == [[1, 0], [0, 0], [1, 1]]


def test_columns_that_change_far_down_a_long_file(tmp_path):
    header = ",".join(["age", "size", *(f"Q{n}" for n in range(300))])
    rows = ["9,1" + ",1" * 300] * 5001 + ["9,300,,x" + ",0" * 298]
    responses = read_responses(
        saved(tmp_path / "a.csv", "\n".join([header, *rows])), "Q*", omitted="x"
    )
    assert responses.scores[-2:, :3].tolist() == [[1, 1, 1], [-1, 0, 0]]
    assert responses.values("size")[-2:].tolist() == [1, 300]
    assert responses.values("age").dtype == np.int64


def test_text_far_down_a_column_of_numbers(tmp_path):
    names = [f"Q{k}" for k in range(1, 131)]
    lines = [",".join(["group", *names]), *["1" + ",1,2" * 65] * 5000, "x,*,2" + ",2,1" * 64]
    (tmp_path / "exam.csv").write_text("\n".join(lines))
    found = read_responses(tmp_path / "exam.csv", names, key=["1"] * 130, multiple="*")
    assert found.scores[[0, -1], :4].tolist() == [[1, 0, 1, 0], [0, 0, 0, 1]]
    assert found.groups("group").value_counts().to_dict() == {"1": 5000, "x": 1}
