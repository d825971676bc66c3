import openpyxl
import pytest

from eirm import DataError, read_responses


def read(tmp_path, **changes):
    book = openpyxl.Workbook()
    for row in [["id", "age", "Q1", "Q2", "total"], ["a", 9, "A", "B"], ["b", 8, "B", "B"]]:
        book.active.append(row)
    for address, cell in changes.items():
        book.active[address] = cell
    book.save(tmp_path / "exam.xlsx")
    return read_responses(tmp_path / "exam.xlsx", "Q*", person="id", key="AB")


@pytest.mark.parametrize("cell", ["#REF!", "#N/A", "#NAME?", "#DIV/0!", '=UPPER("a")'])
def test_an_error_cell_is_no_omit(tmp_path, cell):
    with pytest.raises(DataError, match=r"in row 3 .* item 'Q1'. Mend such spreadsheet errors"):
        read(tmp_path, C3=cell)


@pytest.mark.parametrize("cell", ["#REF!", "=B2-1"])
def test_an_error_cell_is_no_missing_property(tmp_path, cell):
    with pytest.raises(DataError, match="Row 3 of 'age' holds #"):
        read(tmp_path, B3=cell)


def test_a_failed_look_up_and_totals_never_calculated(tmp_path):
    responses = read(tmp_path, B3="#N/A", E2="=1+1", E3="=1+0")
    assert responses.scores.tolist() == [[1, 1], [0, 1]]
    assert responses.person_properties.isna().to_numpy().tolist() == [[False, True], [True, True]]


@pytest.mark.parametrize(("address", "message"), [("A3", "Row 3 of 'id'"), ("D1", "The header")])
def test_an_error_cell_is_no_id_and_no_name(tmp_path, address, message):
    with pytest.raises(DataError, match=f"{message} holds '?#REF!"):
        read(tmp_path, **{address: "#REF!"})
