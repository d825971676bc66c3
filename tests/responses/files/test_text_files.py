import bz2
import gzip
import lzma
from pathlib import Path

import pandas as pd
import pytest

import eirm
from eirm import DataError, EirmWarning, read_responses
from eirm.responses import read_table

DATA = Path(__file__).parent / "data"


@pytest.fixture
def saved(tmp_path):
    def save(lines, encoding="utf-8", end="\n"):
        (tmp_path / "exam.csv").write_bytes(end.join(lines).encode(encoding))
        return tmp_path / "exam.csv"

    return save


def with_groups(labels):
    return ["id,g,Q1", *(f"{at},{label},{at % 2}" for at, label in enumerate(labels))]


def groups(path, **options):
    return read_responses(path, "Q1", person="id", **options).person_properties["g"].tolist()


@pytest.mark.parametrize(
    ("labels", "encoding"),
    [
        *((["NÖ", "OÖ", "W"], name) for name in ("utf-8", "utf-8-sig", "utf-16")),
        (["männlich", "Genève"], "cp1252"),
        *((labels, "cp1252") for labels in (["NÖ", "OÖ", "W"], ["TÜ", "S"], ["1º", "2º"])),
        *((labels, "cp1251") for labels in (["Муж", "Жен"], ["ч", "ж"], ["РФ", "РБ"], ["№1"])),
    ],
)
def test_text_is_not_garbled(saved, labels, encoding):
    path = saved(with_groups(labels * 40), encoding)
    assert groups(path) == groups(path, encoding=encoding) == labels * 40
    notes = read_responses(path, "Q1", person="id").account.notes
    assert any(encoding in note for note in notes) == encoding.startswith("cp")


@pytest.mark.parametrize(
    ("word", "encoding"),
    [*((word, "cp1252") for word in ("año", "Größe", "Kön", "España", "€")), ("пол", "cp1251")],
)
def test_one_word_among_digits_shows_the_code_page(saved, word, encoding):
    path = saved([f"id,{word},Q1", *with_groups(range(80))[1:]], encoding)
    assert list(read_table(path)) == ["id", word, "Q1"]


def test_an_accent_far_down_and_a_named_encoding(saved):
    assert groups(saved(with_groups(["Bern"] * 20_000 + ["Zürich"])))[-1] == "Zürich"
    path = saved(with_groups(["Łódź"]), "cp1250")
    assert groups(path, encoding="cp1250") == ["Łódź"]
    with pytest.raises(DataError, match="not text in utf-8"):
        groups(path, encoding="utf-8")


@pytest.mark.parametrize(
    ("early", "late"), [("1", "01"), ("2.1", "2.10"), ("2.2", "2.20"), ("EU", "NA")]
)
@pytest.mark.filterwarnings("ignore::eirm.EirmWarning")
def test_labels_stay_apart_wherever_they_stand(saved, early, late):
    labels = [early] * 600 + [late]
    assert groups(saved(with_groups(labels))) == labels


def test_numbers_written_two_ways_are_numbers(saved):
    assert groups(saved(with_groups(["1", "1.0", "1.5", "1.50"]))) == [1, 1, 1.5, 1.5]
    with pytest.warns(EirmWarning, match="'1.1', '1.10'"):
        groups(saved(with_groups(["1.1", "1.10"])))


@pytest.mark.parametrize(("first", "second"), [('"Al', '"Bo'), ('"Al', '5ft 11"'), ('"', '"')])
@pytest.mark.parametrize("gap", [0, 20])
def test_a_stray_quote_swallows_no_rows(saved, first, second, gap):
    labels = ["x", first, *["x"] * gap, second, "x"]
    with pytest.raises(DataError, match="quotation mark in row 3"):
        groups(saved(with_groups(labels)))
    assert groups(saved(with_groups(labels)), quote="") == labels


def test_a_quoted_field_may_hold_lines_and_commas(saved):
    assert groups(saved(with_groups(['"a, b\nc"', "d"]))) == ["a, b\nc", "d"]


def test_a_short_row_beside_a_quoted_comma(saved):
    with pytest.raises(DataError, match="Row 11003 has 2 fields"):
        groups(saved([*with_groups(['"Lee, A"'] + ["x"] * 11_000), "z,1"]))


@pytest.mark.parametrize("at", [1, 4])
@pytest.mark.parametrize("row", ["Max,1,1", "Min,0,0"])
def test_a_row_that_may_be_a_person_or_a_summary(saved, at, row):
    lines = ["id,Q1,Q2", "p1,0,1", "p2,1,0", "p3,1,1"]
    path = saved([*lines[:at], row, *lines[at:]])
    with pytest.raises(DataError, match=rf"'{row[:3]}', may be.*skip=\[{at}\]"):
        read_responses(path, person="id")
    assert read_responses(path, person="id", skip=[at]).persons.tolist() == ["p1", "p2", "p3"]


@pytest.mark.parametrize("label", ["Points Possible", "Out of", "Max marks", "Avg.", "Mode"])
def test_a_row_of_points_or_statistics_is_no_person(saved, label):
    path = saved(["id,Q1,Q2", f"{label},1,1", "p1,0,1", "p2,1,0"])
    assert read_responses(path, person="id").persons.tolist() == ["p1", "p2"]


def test_label_rows_under_the_header(saved):
    tags = '"{""ImportId"":""a""}",' * 3
    lines = ["id,age,Q1,Q2", "Code,Age,First,Second", "a,9,0,1", "b,8,1,1"]
    with pytest.warns(EirmWarning, match="'Age'"), pytest.raises(DataError, match=r"skip=\[1\]"):
        read_responses(saved(lines), "Q*", person="id")
    listed = read_responses(saved(lines), "Q*", person="id", skip=[1])
    exported = read_responses(saved([*lines[:2], tags + "x", *lines[2:]]), "Q*", person="id")
    for responses, skipped in ((listed, 1), (exported, 2)):
        assert responses.to_wide().to_numpy().tolist() == [[9, 0, 1], [8, 1, 1]]
        assert responses.account.left_out.to_numpy().tolist() == [["rows", skipped, "skipped"]]


def test_repeated_names_matter_only_if_used(saved):
    path = saved(["id,Q1,note,Q2,note", "a,1,0,0,1", "b,0,1,1,1"])
    frame = pd.DataFrame([[1, 0, 0, 1], [0, 1, 1, 1]], columns=["Q1", "note", "Q2", "note"])
    for read in (
        lambda items: read_responses(path, items),
        lambda i: eirm.Responses.from_wide(frame, i),
    ):
        assert read("Q*").scores.tolist() == [[1, 0], [0, 1]]
        with pytest.raises(DataError, match="Unknown person property 'note'"):
            read("Q*").groups("note")
        with pytest.raises(DataError, match="more than once"):
            read("Q1:Q2")


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_text(tmp_path, suffix, module):
    path = tmp_path / f"exam.csv.{suffix}"
    path.write_bytes(module.compress("\n".join(with_groups(["é", "a"])).encode()))
    assert groups(path) == ["é", "a"]


@pytest.mark.parametrize("name", ["quoted.txt", "bare.txt"])
def test_write_table_of_r(name):
    responses = read_responses(DATA / name, person="id")
    assert responses.persons.tolist() == list("abcd")
    assert responses.scores.tolist() == [[0, 1], [1, 1], [-1, 0], [1, 0]]


def test_write_table_with_row_names_that_are_words(saved):
    responses = read_responses(saved(["Q1\tQ2\tQ3", "Ann\t1\t0\t1", "Bo\tNA\t1\t0"]))
    assert responses.scores.tolist() == [[1, 0, 1], [-1, 1, 0]]


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [("a.json", b'[{"Q1": 1}]', r"\.json"), ("a.csv", b"PK\x03\x04" + bytes(range(256)), "zip")],
    ids=["json", "zip"],
)
def test_other_formats_are_named(tmp_path, name, content, kind):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=f"{kind}.* as CSV"):
        read_table(tmp_path / name)


def test_ways_to_write_a_minus_sign(saved):
    assert groups(saved(with_groups(["(0.5)", "1.5-", "\u22122", "3"]))) == [-0.5, -1.5, -2, 3]
    assert groups(saved(with_groups(["(1)", "1-"]))) == ["(1)", "1-"]


def test_a_row_of_units_in_a_roster(saved):
    exam = eirm.Responses.from_wide({"id": ["a", "b"], "Q1": [0, 1]}, person="id")
    ages = exam.with_properties(saved(["id,age", ",years", "b,9", "a,8"])).values("age")
    assert ages.tolist() == [8, 9]


def test_letters_that_become_codes_far_down(saved):
    lines = ["Q1,Q2", *["A,B"] * 300, "9,NA", "b,"]
    responses = read_responses(saved(lines), key="AB", omitted=9)
    assert responses.scores[-3:].tolist() == [[1, 1], [0, -1], [0, -1]]
