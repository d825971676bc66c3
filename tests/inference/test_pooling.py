"""Rubin's rules, against the survey package and textbook formulas."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import eirm
from eirm import Replicates

FOLDER = Path(__file__).parents[1] / "reference" / "survey"
SURVEY = json.loads((FOLDER / "survey.json").read_text())
JACKKNIFE = Replicates.jackknife("zone", "half")


def mean(d):
    return np.average(d["ability"], weights=d["weight"])


@pytest.fixture
def frame():
    return pd.read_csv(FOLDER / "sample.csv")


@pytest.fixture
def values(frame):
    """Three draws that differ by constants, so that each has the total score's sampling error."""
    return pd.DataFrame({f"pv{k}": frame["total"] + shift for k, shift in enumerate([0, 0.1, 0.5])})


@pytest.mark.parametrize(
    ("name", "design"),
    [
        ("one_sided", {"replicates": JACKKNIFE}),
        ("two_sided", {"replicates": Replicates.jackknife("zone", "half", two_sided=True)}),
        ("jk1", {"cluster": "school"}),
    ],
)
def test_the_two_parts_of_the_error(frame, values, name, design):
    row = eirm.pool(mean, values, frame, person_weights="weight", **design).iloc[0]
    assert row["estimate"] == pytest.approx(np.average(frame.total, weights=frame.weight) + 0.2)
    assert row["se"] ** 2 == pytest.approx(SURVEY[name]["mean_se"] ** 2 + 4 / 3 * 0.07)
    same = pd.DataFrame({"a": frame["total"], "b": frame["total"]})
    total = eirm.pool(
        lambda d: d.ability @ d.weight, same, frame, person_weights="weight", **design
    )
    assert total["se"].item() == pytest.approx(SURVEY[name]["total_se"])


def test_the_degrees_of_freedom_are_barnard_and_rubins(values):
    row = eirm.pool(mean, values[:21]).iloc[0]
    assert row["se_sampling"] == pytest.approx(values["pv0"][:21].sem())
    share = (row["se_imputation"] / row["se"]) ** 2
    large_sample, observed = 2 / share**2, 21 / 23 * 20 * (1 - share)
    assert row["df"] == pytest.approx(large_sample * observed / (large_sample + observed))


def test_persons_are_matched_by_id(frame, values):
    options = {"person_weights": "weight", "replicates": JACKKNIFE}
    expected = eirm.pool(mean, values, frame, **options)
    shuffled = values.sample(frac=1, random_state=0).rename(index=str)
    pd.testing.assert_frame_equal(eirm.pool(mean, shuffled, frame, **options), expected)
    with pytest.raises(eirm.DataError, match="lacks the persons"):
        eirm.pool(mean, values, frame[5:], **options)


def test_a_group_in_one_cluster_has_no_error(frame, values):
    frame["kind"] = np.where(frame["school"] == 2, "private", "public")
    with pytest.warns(eirm.EirmWarning, match="no value of 'private'"):
        table = eirm.pool(
            lambda d: d.groupby("kind").ability.mean(), values, frame, cluster="school"
        )
    assert table["se"].isna().tolist() == [True, False]


def test_persons_without_a_weight_are_counted(frame, values):
    frame.loc[:1, "weight"] = np.nan
    with pytest.warns(eirm.EirmWarning, match="Left out: 2 persons"):
        table = eirm.pool(mean, values, frame, person_weights="weight", replicates=JACKKNIFE)
    assert np.isfinite(table.to_numpy()).all()


def test_mistakes_are_named(frame, values):
    with pytest.raises(eirm.OptionError, match="does not change with the column 'weight'"):
        eirm.pool(lambda d: d.ability.mean(), values, frame, replicates=JACKKNIFE)
    with pytest.raises(eirm.DataError, match="at least two"):
        eirm.pool(mean, values[["pv0"]])
    with pytest.raises(eirm.OptionError, match="must return a number"):
        eirm.pool(lambda d: "high", values)
