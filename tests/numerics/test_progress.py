import io
import sys

import pytest

import eirm
from eirm.simulation import replicate


def fit(_=None):
    return eirm.fit("response ~ 0 + item + (1|person)", eirm.simulate(60, 4, seed=1)).llf


def written(monkeypatch, call, stream, quiet_seconds=0):
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr("eirm.numerics.progress._QUIET_SECONDS", quiet_seconds)
    call()
    return stream.getvalue()


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


@pytest.mark.parametrize("stream", [Terminal, Notebook])
def test_a_long_fit_shows_a_line_and_clears_it(monkeypatch, stream):
    text = written(monkeypatch, fit, stream())
    assert "Fitting: evaluation 1" in text
    assert not text.rstrip("\r").rpartition("\r")[2].strip()


def test_nothing_is_shown_in_a_log_or_of_a_short_fit_or_inside_replications(monkeypatch):
    assert written(monkeypatch, fit, io.StringIO()) == ""
    assert written(monkeypatch, fit, Terminal(), quiet_seconds=600) == ""
    assert written(monkeypatch, lambda: replicate(fit, 1, progress=False), Terminal()) == ""
