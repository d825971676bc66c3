"""Score tables against mirt, TAM, and the abilities of persons who have each score."""

import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference.saved import kinds
from reference.saved.kinds import fitted

import eirm
from eirm import OptionError
from eirm.errors import collect_warnings
from eirm.results.scoring.score_table import score_table

FROM_R = json.loads((Path(kinds.__file__).parent / "score_tables.json").read_text())
ITEMS = list("abcdef")
TOP = np.array([len(b) for b in FROM_R["b"]])


def by_raw_score(top):
    """Return a long frame with one person for each raw score."""
    scores = np.clip(np.arange(sum(top) + 1)[:, None] - np.cumsum(top) + top, 0, top)
    wide = pd.DataFrame(scores, columns=ITEMS).rename_axis("id").reset_index()
    return wide.melt("id", var_name="item", value_name="y")


def table_for(items, method="eap"):
    """Tabulate given items for the population that R was given."""
    model = eirm.fit_irt(by_raw_score(TOP), "gpcm", response="y", person="id", fixed=items)
    cells, _ = model.form(None)
    return score_table(model.fitted, cells, (FROM_R["mean"], FROM_R["sd"]), method, None)


@pytest.fixture
def steps():
    return pd.DataFrame([(b + [np.nan] * 2)[:3] for b in FROM_R["b"]], ITEMS, ["b1", "b2", "b3"])


def test_summed_scores_of_mixed_formats_are_mirts(steps):
    formats = ["2pl", "3pl", "3pl", "grm", "gpcm", "gpcm"]
    table = table_for(steps.assign(a=FROM_R["a"], c=FROM_R["c"], model=formats))
    assert_allclose(table, pd.DataFrame(FROM_R["summed"]), atol=1e-7)
    assert "summed score alone" in table.attrs["note"]


@pytest.mark.parametrize("method", ["eap", "wle"])
def test_raw_scores_under_partial_credit_are_tams(steps, method):
    table = table_for(steps.assign(a=1.0), method)
    assert_allclose(table[["ability", "se"]], pd.DataFrame(FROM_R[method]), atol=1e-6)
    assert "sufficient" in table.attrs["note"]


@pytest.mark.parametrize("method", ["eap", "map", "wle"])
@pytest.mark.parametrize(
    ("kind", "at"),
    [
        ("rasch", {}),
        ("partial_credit", {}),
        ("weights", {"ses": 1.5}),
        ("crossed", {"group": "M"}),
    ],
)
def test_a_sufficient_score_has_the_ability_of_its_persons(kind, at, method):
    persons = by_raw_score(np.full(6, 1 + (kind == "partial_credit")))
    expected = fitted(kind).abilities(method, persons.assign(score=persons["y"], **at))
    table = fitted(kind).score_table(method, at=at)
    assert_allclose(table[["ability", "se"]], expected, atol=1e-5)


def test_a_form_in_one_group_averages_its_response_patterns():
    model, form = fitted("irt_groups"), ["f", "b", "e"]
    items, (mean, sd) = model.items.loc["M"].loc[form], model.groups.loc["M", ["mean", "sd"]]
    ability = np.linspace(-9, 9, 901) * sd + mean
    right = 1 / (1 + np.exp(-items[["a"]].to_numpy() * (ability - items[["b"]].to_numpy())))
    joint = np.zeros((4, len(ability)))
    for pattern in itertools.product([0, 1], repeat=3):
        joint[sum(pattern)] += np.where(np.c_[list(pattern)], right, 1 - right).prod(axis=0)
    joint *= np.exp(-(((ability - mean) / sd) ** 2) / 2)
    table = model.score_table(items=form, at={"group": "M"}, scale=(500, 100))
    assert_allclose(table["scaled"], 500 + 100 * joint @ ability / joint.sum(axis=1))
    assert_allclose(table["share"], joint.sum(axis=1) / joint.sum())
    assert_allclose(table["scaled_se"], 100 * table["se"])


def test_the_scores_are_counted_as_they_were_given():
    scores = np.array([1, 2, 4])[kinds.exam()["score"]].reshape(-1, 6)[:, :2]
    with collect_warnings():  # of the scores that nobody has
        model = eirm.fit_irt(eirm.Responses.from_wide(pd.DataFrame(scores), max_score=4), "gpcm")
    assert model.score_table().index.tolist() == [2, 3, 4, 5, 6, 8]


@pytest.mark.parametrize(
    ("kind", "options", "words"),
    [
        ("irt_3pl", {"method": "wle"}, "differ in their WLE"),
        ("irt_groups", {}, "differ between 'F', 'M'"),
        ("irt_1pl", {}, "no finite difficulty for 'f'"),
        ("testlets", {}, "not independent"),
        ("trials", {}, "several trials"),
        ("dimensions", {}, "one ability"),
        ("rasch", {"items": ["a", "z"]}, "'z'"),
        ("rasch", {"items": ["a", "a"]}, "only once"),
        ("rasch", {"scale": (500, 0)}, "positive"),
        ("rasch", {"at": {"sex": "F"}}, "'sex'"),
    ],
)
def test_what_has_no_table_is_refused(kind, options, words):
    with pytest.raises(OptionError, match=words):
        fitted(kind).score_table(**options)
