import numpy as np
import pandas as pd
import pytest

import eirm

TREE = {
    "side": {1: 1, 2: 1, 3: 0, 4: 1, 5: 1},
    "agree": {1: 0, 2: 0, 4: 1, 5: 1},
    "extreme": {1: 1, 2: 0, 4: 0, 5: 1},
}


def answers(*responses):
    return pd.DataFrame({"id": range(len(responses)), "item": "a", "response": responses})


@pytest.mark.parametrize("tree", [TREE, pd.DataFrame(TREE)])
def test_each_response_has_the_decisions_on_its_path(tree):
    long = eirm.irtree(answers(5, 3, np.nan, 2), tree).fillna({"response": -1})
    assert long["id"].tolist() == [0, 0, 0, 1, 2, 3, 3, 3]
    assert long["node"].tolist() == [*TREE, "side", "side", *TREE]
    assert long["response"].tolist() == [1, 1, 1, 0, -1, 1, 0, 0]


def test_a_sequential_tree_reproduces_the_categories_shares():
    frame = eirm.datasets.verbal_aggression()
    first, second = (
        eirm.irtree(frame, response="resp").groupby("node", observed=True)["resp"].mean()
    )
    shares = frame["resp"].value_counts(normalize=True, sort=False)
    assert [1 - first, first * (1 - second), first * second] == pytest.approx(shares.tolist())


@pytest.mark.parametrize(
    ("data", "tree", "message"),
    [
        (answers(1, 9), TREE, "no path to the responses"),
        (answers("low", "high"), "sequential", "no order"),
        (answers(1, 2), {"side": TREE["side"]}, "apart"),
        (answers(1, 2), {"side": {1: 0, 2: 2}}, "0 or 1"),
        (answers(1, 2).assign(node=1), TREE, "Rename"),
    ],
)
def test_a_tree_that_does_not_fit_is_refused(data, tree, message):
    with pytest.raises(eirm.EirmError, match=message):
        eirm.irtree(data, tree)
