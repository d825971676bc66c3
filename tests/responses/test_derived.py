import numpy as np
import pytest

from eirm import DataError, OptionError, Responses


@pytest.fixture
def responses():
    return Responses.from_wide(
        [[1, 0, 1, 1], [0, 1, -1, 1], [1, 1, 1, 0]],
        list("abcd"),
        person_properties={"sex": ["F", "M", None]},
        item_properties={"area": ["x", "y", "x", None], "part": [1, 2, 1, 2]},
    )


def grid(responses, name):
    return np.asarray(responses.values(name, *np.indices((3, 4)).reshape(2, -1))).reshape(3, 4)


def test_bundles(responses):
    assert responses.bundles("area") == {"x": ["a", "c"], "y": ["b"]}
    for spec in ("1, 3-4", "4;1;3", "1, 3\u20134", [1, 3, 4], ["d", "a", "c"], "a, c:d"):
        assert responses.bundles({"m": spec}) == {"m": ["a", "c", "d"]}
    for spec in ("0-2", "5", "e", []):
        with pytest.raises(DataError):
            responses.bundles({"m": spec})
    assert responses.with_bundles("area").values("x").tolist() == [1, 0, 1, 0]


def test_numbers_are_names_when_items_are_numbered():
    responses = Responses.from_wide([[0, 1, 1]], ["2", "3", "7"])
    assert responses.bundles({"m": "2-3"}) == {"m": ["2", "3"]}
    with pytest.raises(DataError, match="Unknown item 1"):
        responses.bundles({"m": "1"})


def test_indicators(responses):
    marked = responses.with_dif("sex", "F", "b:c").with_dbf("sex", "M", "area")
    np.testing.assert_equal(grid(marked, "dif_c"), [[0, 0, 1, 0], [0] * 4, [np.nan] * 4])
    np.testing.assert_equal(grid(marked, "dbf_x")[:2], [[0] * 4, [1, 0, 1, 0]])
    indicator = marked.select([1, 0], ["c"]).indicator("dif_c")
    assert (indicator.persons.tolist(), indicator.items.tolist()) == ([0, 1], [1])
    assert indicator.columns == ("sex",)
    assert grid(responses.with_dif("sex", "F", "b:c", name="dif"), "dif")[0].tolist() == [
        0,
        1,
        1,
        0,
    ]
    assert "dif_c" not in responses.columns
    with pytest.raises(DataError, match="Unknown group 'W'"):
        responses.with_dif("sex", "W", "a")
    with pytest.raises(DataError, match="'dif_b' already"):
        marked.with_dif("sex", "M", "b")


def test_response_to_another_item(responses):
    marked = responses.with_response_to({"b": "a", "d": "c"}, name="dep")
    np.testing.assert_equal(grid(marked, "dep"), [[0, 1, 0, 1], [0, 0, 0, np.nan], [0, 1, 0, 1]])
    with pytest.raises(OptionError, match="its own response"):
        responses.with_response_to({"a": "a"})


def test_running_score_leaves_out_the_response(responses):
    expected = [[0, 1, 1, 2], [0, 0, 1, 1], [0, 1, 2, 3]]
    assert grid(responses.with_running_score(), "running").tolist() == expected
    expected = [[0, 0, 1, 0], [0, 0, 0, 1], [0, 0, 1, 1]]
    assert grid(responses.with_running_score(within="part"), "running").tolist() == expected
