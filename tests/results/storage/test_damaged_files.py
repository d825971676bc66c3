"""Whatever a file holds, loading it gives a model that works or an error that says why not."""

import json
import pickle

import numpy as np
import pytest
from reference.saved.kinds import exam, fitted

import eirm
from eirm import DataError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def stored(kind, path):
    fitted(kind).save(path)
    return json.loads(path.read_text())


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: b"", "not a model"),
        (lambda text: b'{"a": 1}', "not a model"),
        (lambda text: b"[1]", "not a model"),
        (lambda text: pickle.dumps({"a": 1}), "not a model"),
        (lambda text: b"[" * 200_000, "not a model"),
        (lambda text: text[:-2] + b', "x": ' + b"[" * 200_000, "nested too deeply"),
        (lambda text: text[:-2] + b', "fit": 1}', "a name twice"),
        (lambda text: text.replace(b'_version": 1', b'_version": 2'), "newer.*Upgrade"),
        (lambda text: text.replace(b'_version": 1', b'_version": "1"'), "whole number"),
        (lambda text: text.replace(b'"item[a]"', b'"item[z]"'), "not those of the model's terms"),
        (lambda text: text.replace(b"(1|id)", b"(item|id)"), "not those of the formula"),
        (lambda text: text.replace(b"0 + item", b"__import__('os').getcwd()"), "damaged"),
        (lambda text: text.replace(b'"value": ', b'"value": NaN, "x": ', 1), "finite"),
        (lambda text: text.replace(b'"value": ', b'"value": "1", "x": ', 1), r"\[0\].value"),
        (lambda text: text.replace(b'ance": [\n    [', b'ance": [[-'), "negative variance"),
        (lambda text: text.replace(b'ance": [\n    [', b'ance": [[1,'), "2 entries and not 1"),
        (lambda text: text.replace(b'"nodes": ', b'"nodes": 99999'), "nodes is not from"),
    ],
)
def test_the_error_names_the_fault(change, words, path):
    fitted("rasch").save(path)
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(DataError, match=words):
        eirm.load(path)


def test_what_is_no_file_or_too_large_is_not_read(path, monkeypatch):
    with pytest.raises(DataError, match="no such file"):
        eirm.load(path)
    with pytest.raises(DataError, match="folder"):
        eirm.load(path.parent)
    with pytest.raises(eirm.OptionError, match="path"):
        eirm.load({})
    fitted("rasch").save(path)
    monkeypatch.setattr("eirm.results.storage.files.MOST_BYTES", 2000)
    with pytest.raises(eirm.TooLargeError, match="limit"):
        eirm.load(path)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_saved_again_still_opens(encoding, path):
    text = json.dumps(stored("slopes_and_spread", path), indent=4, sort_keys=True)
    path.write_text(text, encoding, newline="\r\n")
    assert eirm.load(path).params.equals(fitted("slopes_and_spread").params)


def places(value):
    """Yield each container and key, but only the first entries of a list."""
    keys = list(value) if isinstance(value, dict) else range(min(len(value), 1))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def damaged(document, share, rng):
    """Change one entry at a time, in place."""
    for holder, key in list(places(document)):
        kept = holder[key]
        for wrong in (None, "x", -1, 10**400, 0.5, True, [], {}, [[]]):
            if rng.random() < share:
                holder[key] = wrong
                yield key, wrong
        holder[key] = kept


@pytest.mark.parametrize("kind", ["graded", "nested", "irt_groups"])
def test_any_wrong_entry_is_harmless_or_a_clear_error(kind, path):
    document, new, refused = stored(kind, path), exam(2, seed=2), []
    for _ in damaged(document, 0.04, np.random.default_rng(0)):
        path.write_text(json.dumps(document))
        try:
            model = eirm.load(path)
            str(model.summary())
            model.abilities(data=new)
        except eirm.EirmError:
            refused.append(True)
        else:
            refused.append(False)
    assert np.mean(refused) > 0.7
