"""No result can be edited through a frame that it returns."""

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import eirm

EXAM = eirm.simulate(400, 8, bundles=2, seed=1)


def dif():
    return eirm.dif(EXAM, "group", reference="reference")


def rasch():
    return eirm.fit("response ~ 0 + item + (1|person)", EXAM)


RESULTS = {
    "dif": dif,
    "omnibus": lambda: dif().omnibus,
    "explain": lambda: dif().explain("bundle"),
    "difficulty_dif": lambda: eirm.difficulty_dif(dif(), replications=0),
    "item_analysis": lambda: eirm.item_analysis(EXAM, "group"),
    "item_fit": lambda: eirm.item_fit(rasch()),
    "person_fit": lambda: eirm.person_fit(rasch()),
    "local_dependence": lambda: eirm.q3(rasch()),
    "cfa": lambda: eirm.cfa(EXAM),
    "scree": lambda: eirm.scree(EXAM, seed=1),
    "power": lambda: eirm.power(n_persons=300, n_items=8, method="mh", replications=2, seed=1),
}


@pytest.mark.parametrize("name", RESULTS)
def test_editing_a_frame_leaves_the_result_as_it_was(name):
    result = RESULTS[name]()
    public = [member for member in dir(result) if not member.startswith("_")]
    frames = [m for m in public if isinstance(getattr(result, m), pd.DataFrame)]
    assert frames
    for member in frames:
        frame = getattr(result, member)
        before = frame.copy()
        for column in frame.select_dtypes("float"):
            frame.loc[:, column] = -1.0
        frame["added"] = 0
        frame.index.names = ["edited"] * frame.index.nlevels
        assert_frame_equal(getattr(result, member), before)
