"""The overall flag: its rule, and its error rate on multiple-choice data."""

from dataclasses import replace

import numpy as np
import pytest

import eirm
from eirm.differential.grades import UNGRADED
from eirm.differential.overall import overall_flags, overall_methods


@pytest.fixture(scope="module")
def result():
    exam = eirm.simulate(600, 8, groups={"M": 1, "F": 1}, seed=1)
    return eirm.dif(exam, "group", reference="M", method=overall_methods(), anchor="all")


def with_grades(result, grades):
    """Give every item the grades "eirm sibtest mh"; a minus favours M and ? is no grade."""
    runs = {}
    for (label, run), grade in zip(result.runs.items(), grades.split(), strict=True):
        found = replace(
            run.statistics,
            grade=np.full((1, 8), UNGRADED if grade == "?" else "ABC".index(grade[-1])),
            estimate=np.full((1, 8), -1.0 if grade[0] == "-" else 1.0),
            status=np.full((1, 8), "too few" if grade == "?" else "ok"),
        )
        runs[label] = replace(run, statistics=found)
    return replace(result, runs=runs)


@pytest.mark.parametrize(
    ("grades", "grade", "favors", "words"),
    [
        ("A A A", "A", None, "No method finds"),
        ("C A C", "A", None, "not confirmed by SIBTEST"),
        ("A C A", "A", None, "Raised by SIBTEST, but"),
        ("A C B", "B", "F", "moderate difference in favour of F, found by SIBTEST and Mantel"),
        ("-C -B -C", "B", "M", "in favour of M"),
        ("-C -C -B", "C", "M", "A large"),
        ("C -C A", "A", None, "disagree"),
        ("C ? B", "B", "F", "could not be checked with SIBTEST"),
        ("C ? A", "A", None, "not confirmed by Mantel"),
        ("? B ?", "B", "F", "No other method"),
        ("? ? ?", None, None, "No method could judge it: too few."),
    ],
)
def test_rule(result, grades, grade, favors, words):
    row = overall_flags(with_grades(result, grades)).iloc[0]
    assert (row.grade, row.favors) == (grade, favors)
    assert words in row.reason


def test_rows_follow_the_table_for_bundles_and_several_groups():
    exam = eirm.simulate(6000, 12, groups=3, bundles=4, bundle_dif={1: [0, -1.2]}, seed=1)
    found = eirm.dbf(
        exam, "group", reference="reference", bundles="bundle", method=["sibtest", "mh"]
    )
    flags, keys = overall_flags(found), ["bundle", "focal"]
    assert flags[keys].equals(found.only("mh").table[keys])
    assert flags.query("grade != 'A'")[[*keys, "favors"]].to_numpy().tolist() == [
        ["bundle2", "focal2", "reference"]
    ]


def test_its_methods_take_polytomous_booklets_with_clusters():
    exam = eirm.simulate(2400, 18, model="pcm", booklets=3, schools=40, dif={2: 1.0}, seed=1)
    methods = overall_methods(cluster="school")
    found = eirm.dif(exam, "group", reference="reference", method=methods, cluster="school")
    flags = overall_flags(found)
    assert (flags.n_graded == 3).all()
    assert flags.item[flags.grade != "A"].tolist() == ["item03"]


def test_guessing_and_a_gap_mislead_the_rasch_model_but_not_the_overall_flag():
    rates = eirm.power(
        n_persons=4000, n_items=30, model="3pl", guessing=0.25, sd=1.5, gap=-2,
        method=["eirm", "overall"], replications=6, seed=1,
    ).table.set_index("method").false_flag_rate  # fmt: skip
    assert rates["overall"] < 0.05 < rates["eirm"]
