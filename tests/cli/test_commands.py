import io
import os
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest

import eirm
from eirm.cli import commands, console, main
from eirm.cli.arguments import in_flags

WIDE = ["exam.csv", "--person", "id", "--items", "Q1:Q6"]
GROUPS = ["--group", "sex", "--reference", "M"]
MH = [*GROUPS, "--method", "mh"]


@pytest.fixture(scope="module")
def frame():
    exam = eirm.simulate(800, 6, groups={"M": 0.5, "F": 0.5}, dif={"item2": -1.5}, seed=1)
    scores = pd.DataFrame(exam.scores, columns=[f"Q{k}" for k in range(1, 7)])
    return scores.assign(id=[f"{k:04}" for k in range(800)], sex=np.asarray(exam.groups("group")))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, frame):
    monkeypatch.chdir(tmp_path)
    frame.to_csv("exam.csv", index=False)
    return tmp_path


@pytest.fixture
def run(capsys):
    def call(*argv):
        try:
            status = main(argv)
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return call


@pytest.fixture(scope="module")
def expected(frame):
    responses = eirm.Responses.from_wide(frame, "Q1:Q6", person="id")
    return eirm.dif(responses, "sex", reference="M", method="mh")


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "eirm", "report", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "--reference" in done.stdout
    assert "argparse" in imported
    assert not imported & {"numpy", "pandas", "scipy", "matplotlib", "tqdm", "jinja2"}


def test_demo_is_short_and_shows_items_and_bundles(run):
    status, out, err = run("demo")
    assert (status, err) == (0, "")
    assert "S2DoCurse" in out
    assert "Bundles (DBF)" in out
    assert len(out.splitlines()) < 36
    assert max(map(len, out.splitlines())) <= 80


def test_fit_gives_the_same_from_wide_and_long_files(run, frame):
    long = frame.melt(["id", "sex"], var_name="item", value_name="y")
    long.to_csv("long.csv", index=False)
    wide = ["response ~ 0 + item + sex + (1|person)", *WIDE[1:], "--abilities", "persons.csv"]
    assert run("fit", "exam.csv", *wide, "-o", "wide.csv")[0] == 0
    assert run("fit", "long.csv", "y ~ 0 + item + sex + (1|id)", "-o", "from_long.csv")[0] == 0
    params = eirm.fit("y ~ 0 + item + sex + (1|id)", long).params
    for name in ("wide.csv", "from_long.csv"):
        table = pd.read_csv(name, index_col="term")
        assert table.index.tolist() == params.index.tolist()
        np.testing.assert_allclose(table["estimate"], params, atol=1e-6)
    assert pd.read_csv("persons.csv", dtype=str).iloc[:, 0].tolist() == frame["id"].tolist()


def test_fit_names_the_items_and_facets_of_a_long_file(run, frame):
    long = frame.melt(["id", "sex"], var_name="task", value_name="y").rename(columns={"sex": "by"})
    long.to_csv("long.csv", index=False)
    names = ["--item", "task", "--facets", "by"]
    status, out, _ = run("fit", "long.csv", "y ~ 0 + task + by + (1|id)", *names)
    assert status == 0
    assert "item (task); ability (random id); facet (by)" in out


def test_fit_reads_a_long_file_as_people_type_it(run, frame):
    long = frame.melt(["id", "sex"], var_name="item", value_name="y")
    long["id"] = long["id"].replace({"0000": "ab", "0001": "AB"})
    formula = "y ~ 0 + item + sex + (1|id)"
    params = eirm.fit(formula, long).params
    long.loc[0, ["item", "sex"]] = "q1 ", long.loc[0, "sex"].lower()
    with open("typed.csv", "w", newline="") as file:
        file.write("Spring exam\n" + long.rename(columns=str.upper).to_csv(sep=";", index=False))
    status, out, err = run("fit", "typed.csv", formula, "-o", "fit.csv")
    assert status == 0
    assert "Left out: 1 row (above the header)" in out
    assert "were joined" in err
    np.testing.assert_allclose(pd.read_csv("fit.csv")["estimate"], params, atol=1e-6)


def write_scanned(frame):
    letters = np.where(frame.iloc[:, :6] == 1, list("ABCDAB"), list("BA*AB "))
    rows = [f"{i} {s} {''.join(a)}" for i, s, a in zip(frame.id, frame.sex, letters, strict=True)]
    with open("scan.dat", "w") as file:
        file.write("\n".join(["KEY    ABCDAB", *map(str.rstrip, rows)]))
    layout = "--layout=id:1-4,sex:6,answers:8-13"
    return ["scan.dat", layout, "--person=id", "--multiple=*", "--omitted=", "--pad"]


def write_spreadsheet(frame):
    with pd.ExcelWriter("book.xlsx") as book:
        frame.iloc[:50].to_excel(book, sheet_name="Pilot", index=False)
        frame.replace({"Q1": {0: 9}}).to_excel(book, sheet_name="Main", index=False, startrow=2)
    return ["book.xlsx", *WIDE[1:], "--sheet", "Main", "--omitted", "9,99"]


def write_long(frame):
    long = frame.melt(["id", "sex"], var_name="q", value_name="y")
    long.to_csv("long.txt", sep="\t", index=False)
    return ["long.txt", "--person", "id", "--item", "q", "--response", "y", "--separator", "tab"]


@pytest.mark.parametrize("write", [lambda _: WIDE, write_scanned, write_spreadsheet, write_long])
def test_dif_gives_the_librarys_table_from_any_file(run, frame, expected, write):
    status, out, _ = run("dif", *write(frame), *MH, "-o", "dif.csv", "--cut", "3")
    assert status == 0
    assert "Read 800 persons, 6 items" in out
    assert "pass_rate" in out
    np.testing.assert_allclose(pd.read_csv("dif.csv")["estimate"], expected.table["estimate"])


def test_dif_takes_bundles_and_an_anchor(run, expected):
    bundles = ["--bundle", "first=1-2", "--bundle", "third=Q3", "--anchor", "Q4:Q6"]
    assert run("dif", *WIDE, *MH, *bundles, "-o", "dbf.csv")[0] == 0
    table = eirm.dbf(
        expected.study.responses, "sex", reference="M", method="mh", anchor=["Q4", "Q5", "Q6"],
        bundles={"first": ["Q1", "Q2"], "third": ["Q3"]},
    ).table  # fmt: skip
    np.testing.assert_allclose(pd.read_csv("dbf.csv")["estimate"], table["estimate"])


def test_report_takes_labels_a_method_and_the_wording(run):
    options = "--labels", "M=men, all ages,F=women", "--method", "mh", "--questionnaire"
    status, out, err = run("report", *WIDE, *GROUPS, *options)
    assert (status, err) == (0, "")
    assert "men, all ages to agree more than women" in out


def test_report_writes_the_page_and_tables(run, folder):
    status, out, err = run("report", *WIDE, *GROUPS, "--tables", "tables.xlsx")
    assert (status, err) == (0, "")
    assert "Wrote exam-by-sex.html and tables.xlsx" in out
    page = (folder / "exam-by-sex.html").read_text("utf-8")
    assert "SHA-256 of the responses file" in page
    assert "exam.csv" not in page
    items = pd.read_excel("tables.xlsx", "items", engine="openpyxl", index_col="item")
    assert items.loc["Q2", ["grade", "favors"]].tolist() == ["C", "M"]


@pytest.mark.parametrize(
    ("argv", "status", "message"),
    [
        (["dif", "none.csv", *MH], 1, "no such file"),
        (["dif", *WIDE], 2, "required: --group, --reference"),
        (["dif", *WIDE, *MH, "--bundle", "Q1"], 2, "expected a name"),
        (["dif", *WIDE, *MH, "--bundle", "a=1", "--bundle", "a=2"], 1, "given twice"),
        (["dif", *WIDE, *MH, "--position", "id"], 1, "--position is for a long file"),
        (["dif", *WIDE, *MH, "--covariates", "id"], 1, "cannot take --covariates"),
        (["dif", *WIDE, *MH, "-o", "none/t.csv"], 1, "folder does not exist"),
        (["dif", *WIDE, *MH, "-o", "./exam.csv"], 1, "holds the responses"),
        (["dif", *WIDE, *MH, "--key", "old.xlsx#Key", "-o", "old.xlsx"], 1, "holds the key"),
        (["dif", *WIDE, *MH, "--cut", "99", "-o", "t.csv"], 1, "cut must be"),
        (["fit", "exam.csv", "Q1 ~ (sex"], 1, "Q1 ~ (sex"),
        (["fit", "exam.csv", "Q1 ~ sex", "-o", "t.csv", "--abilities", "t.csv"], 1, "Two outputs"),
        (["report", *WIDE, *GROUPS, "-o", "exam.csv"], 1, "must end in"),
        (["report", *WIDE, *GROUPS, "--tables", "exam.csv"], 1, "holds the responses"),
    ],
)
def test_errors_are_one_line_and_change_no_file(run, folder, argv, status, message):
    (folder / "old.xlsx").write_text("older")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    code, out, err = run(*argv)
    assert (code, out) == (status, "")
    assert err.startswith("eirm: error: ")
    assert message in err
    assert err.count("\n") == 1
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_second_name_for_an_input_is_protected(run):
    os.link("exam.csv", "other.csv")
    assert "holds the responses" in run("dif", *WIDE, *MH, "-o", "other.csv")[2]


def test_a_warning_is_one_line_and_the_command_goes_on(run, frame):
    frame.assign(sex=["m", *frame["sex"][1:]]).to_csv("exam.csv", index=False)
    status, out, err = run("dif", *WIDE, *MH)
    assert status == 0
    assert "Mantel-Haenszel" in out
    assert [line[:14] for line in err.splitlines()] == ["eirm: warning:"]


def test_an_interruption_is_one_line(run, monkeypatch):
    def interrupted(args):
        raise KeyboardInterrupt

    monkeypatch.setattr(commands, "responses_from", interrupted)
    assert run("dif", *WIDE, *MH) == (130, "", "eirm: error: Interrupted.\n")


def test_a_closed_pipe_is_one_line_and_the_table_is_still_saved(folder):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "eirm", "dif", *WIDE, *MH, "-o", "t.csv"]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, text=True)
    os.close(writing)
    assert done.returncode != 0
    assert [line[:12] for line in done.stderr.splitlines()] == ["eirm: error:"]
    assert len(pd.read_csv(folder / "t.csv")) == 6


def test_a_terminal_shows_the_step_of_long_work(monkeypatch):
    shown = threading.Event()

    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def write(self, text):
            if "Fitting [" in text:
                shown.set()
            return super().write(text)

    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(console, "_QUIET_SECONDS", 0.01)
    monkeypatch.setattr(console, "_TICK_SECONDS", 0.01)
    with console.Console(str) as terminal:
        terminal.step("Fitting")
        assert shown.wait(30)


def test_messages_are_respelled_outside_quotes_only():
    message = "The test's label 'key=1' needs key= or other=."
    assert in_flags(message, ["key"]) == "The test's label 'key=1' needs --key or other=."


@pytest.mark.parametrize("shape", ["wide", "long"])
def test_a_stray_cell_does_not_turn_numbers_into_levels(run, frame, shape):
    dirty = frame.assign(age=[str(20 + k % 4) for k in range(len(frame))])
    dirty.loc[5, "age"] = "2l"
    long = dirty.melt(["id", "sex", "age"], var_name="item", value_name="response")
    (dirty if shape == "wide" else long).rename(columns={"id": "person"}).to_csv(
        "dirty.csv", index=False
    )
    options = ["--person", "person", "--items", "Q1:Q6"] if shape == "wide" else []
    status, out, err = run("fit", "dirty.csv", "response ~ item + age + (1|person)", *options)
    assert (status, out) == (1, "")
    assert f"{'person 0005' if shape == 'wide' else 'row 7'} has '2l'" in err
    assert run("fit", "dirty.csv", "response ~ item + factor(age) + (1|person)", *options)[0] == 0


def test_a_row_of_units_is_named(run, frame):
    long = frame.melt(["id", "sex"], var_name="item", value_name="y").assign(old=[0, 1] * 2400)
    pd.concat([pd.DataFrame({"old": ["yes/no"]}), long]).to_csv("units.csv", index=False)
    status, _, err = run("fit", "units.csv", "y ~ item + old + (1|id)")
    assert status == 1
    assert "row 2 has 'yes/no'" in err


def test_labelled_scores_under_a_row_of_labels(run, frame):
    words = frame.assign(
        **{f"Q{k}": frame[f"Q{k}"].map({0: "fail", 1: "pass"}) for k in range(1, 7)}
    )
    pd.concat([pd.DataFrame([words.columns], columns=words.columns) + "?", words]).to_csv(
        "words.csv", index=False
    )
    frame.to_csv("numbers.csv", index=False)
    shared = ["response ~ item + (1|person)", "--items", "Q1:Q6", "-o"]
    assert run("fit", "numbers.csv", *shared, "a.csv")[0] == 0
    assert (
        run("fit", "words.csv", *shared, "b.csv", "--coding", "fail,pass", "--skip", "[1]")[0] == 0
    )
    pd.testing.assert_frame_equal(pd.read_csv("a.csv"), pd.read_csv("b.csv"))


def test_fit_takes_slopes_guessing_spread_and_held_values(run, frame):
    formula = "y ~ 0 + item + (1|id)"
    long = frame.melt(["id", "sex"], var_name="item", value_name="y")
    long.to_csv("long.csv", index=False)
    terms = ["--discrimination", "0 + item", "--guessing", "0.1", "--spread", "sex"]
    status, _, _ = run("fit", "long.csv", formula, *terms, "--fixed", "item[Q1]=0.5", "-o", "b.csv")
    options = {"discrimination": "0 + item", "guessing": 0.1, "spread": "sex"}
    model = eirm.fit(formula, long, **options, fixed={"item[Q1]": 0.5})
    assert status == 0
    saved = pd.read_csv("b.csv", index_col="term")["estimate"]
    assert saved.to_dict() == pytest.approx(model.params.to_dict(), abs=1e-3)
