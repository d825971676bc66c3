import random

import pandas as pd
import pytest

from eirm import DataError, EirmError, Responses, read_responses
from eirm.responses import State


def read(strings, **options):
    frame = pd.DataFrame({"id": [f"p{at}" for at in range(len(strings))], "marks": strings})
    return Responses.from_wide(frame, person="id", answers="marks", **options)


def test_strings_are_split_and_named():
    responses = read(["abc", " B*", "A    ", None], items="Q08:Q10", key="ABC", multiple="*")
    assert responses.items.tolist() == ["Q08", "Q09", "Q10"]
    assert responses.scores.tolist() == [[1, 1, 1], [0, 1, 0], [1, 0, 0], [0, 0, 0]]
    assert responses.states[2].tolist() == [State.ANSWERED, State.NOT_REACHED, State.NOT_REACHED]
    assert read(["011", "1.0"]).scores.tolist() == [[0, 1, 1], [1, -1, 0]]


def test_wrong_length():
    with pytest.raises(
        DataError, match=r"3 characters: row 1 \(person 'p1'\) has 2, row 2 .* has 4"
    ):
        read(["ABC", "AB", "ABCA"], key="ABC")
    assert read(["ABC", "AB"], key="ABC", pad=True).scores.tolist() == [[1, 1, 1], [1, 1, 0]]
    with pytest.raises(DataError, match="as text"):
        read([123, 23], key="123")


ODD = [
    *"abE019 .*-|,;\"'#\t\r\n\0\x1a",
    "é",
    "ß",
    "²",
    "٣",
    "\uff21",
    "\u0301",
    "\ufeff",
    "😀",
    "KEY",
]


def damage(rng, string):
    characters = list(string)
    for _ in range(rng.choice([0, 0, 1, 1, 2, 6])):
        at = rng.randint(0, len(characters))
        characters[at : at + rng.randint(0, 2)] = rng.choices(ODD, k=rng.randint(0, 2))
    return "".join(characters)


def fuzz(seed, path):
    """Read one damaged exam, as a frame, a CSV file or a fixed-width file."""
    rng = random.Random(seed)
    alphabet = rng.choice(["ABCD", "1234", "TF"])
    key, *strings = ("".join(rng.choices(alphabet, k=5)) for _ in range(rng.randint(1, 5)))
    options = {
        "key": rng.choice([key, key, key, damage(rng, key), None]),
        "pad": rng.random() < 0.5,
    }
    options[rng.choice(["omitted", "multiple", "not_reached"])] = rng.choices(ODD, k=5)
    if seed % 3 == 0:
        return read([damage(rng, string) for string in strings], **options)
    lines = [f"{at:02},{string}\n" for at, string in enumerate(strings)]
    if seed % 3 == 1:
        lines.insert(0, "id,answers\n")
    else:
        options["layout"] = rng.choice([str, str, lambda s: damage(rng, s)])("id:1-2, answers:4-8")
    path.write_bytes(damage(rng, "".join(lines)).encode() + rng.choice([b"", b"", b"", b"\x81"]))
    return read_responses(path, person="id", answers="answers", **options)


@pytest.mark.filterwarnings("ignore::eirm.EirmWarning")
def test_damaged_input_raises_only_our_errors(tmp_path):
    accepted = 0
    for seed in range(150):
        try:
            responses = fuzz(seed, tmp_path / "scan.txt")
        except EirmError:
            continue
        accepted += 1
        assert responses.scores.shape == (len(responses.persons), len(responses.items))
        assert (responses.scores <= responses.max_scores).all()
    assert 10 < accepted < 140


def test_one_string_that_a_spreadsheet_made_a_number():
    frame = pd.DataFrame({"marks": ["1234" * 5, float("1234" * 5)]})
    with pytest.raises(DataError, match="holds numbers"):
        Responses.from_wide(frame, answers="marks", key="1234" * 5, options=9, omitted=0)
