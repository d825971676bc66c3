"""How the search for an anchor ends."""

from dataclasses import dataclass

import numpy as np
import pytest

import eirm
from eirm.differential.interface import Analysis, Method, Statistics


class Scripted(Analysis):
    """Suspects the listed items, one a stage."""

    def __init__(self, items):
        self.items = iter(items)

    def statistics(self, studied, anchor):
        ones = np.ones(anchor.shape)
        return Statistics(ones, ones, ones, 1, ones, np.zeros(anchor.shape, int))

    def suspects(self, statistics):
        return np.arange(12) == next(self.items)


@dataclass(frozen=True)
class ScriptedMethod(Method):
    items: tuple
    name = title = "scripted"

    def prepare(self, study):
        return Scripted(self.items)


@pytest.mark.parametrize(
    ("suspects", "ending"),
    [((0, 1, 1), "converged"), ((0, 1, 0), "cycle"), ((0, 1, 2), "stage limit")],
)
def test_the_search_says_why_it_stopped(observed_exam, suspects, ending):
    method = ScriptedMethod(suspects)
    result = eirm.dif(observed_exam, "focal", reference=0, method=method, stages=4)
    assert result.trace.stopped.dropna().tolist() == [ending]
    assert ("stopped on a cycle, with 'q1', 'q2' in" in repr(result)) == (ending == "cycle")
