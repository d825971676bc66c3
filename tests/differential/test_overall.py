"""The overall flag: its rule, and its error rate on multiple-choice data."""

from dataclasses import replace

import numpy as np
import pytest

import eirm
from eirm.differential.overall import overall_flags, overall_methods


@pytest.fixture(scope="module")
def result():
    exam = eirm.simulate(600, 8, groups={"M": 1, "F": 1}, seed=1)
    return eirm.dif(exam, "group", reference="M", method=overall_methods(), anchor="all")


def with_grades(result, grades):
    """Give every item the grades "eirm sibtest mh".

    A minus favours M, x is crossing, ~ does not survive adjustment, and ? is no grade.
    """
    grades = np.repeat(grades.split(), 8)
    table = result.table.assign(
        grade=[None if grade == "?" else grade[-1] for grade in grades],
        favors=["M" if "-" in grade else "F" for grade in grades],
        kind=["crossing" if "x" in grade else "uniform" for grade in grades],
        pvalue_adj=[0.2 if "~" in grade else 0.01 for grade in grades],
        status=["too few" if grade == "?" else "ok" for grade in grades],
    )
    return replace(result, table=table)


@pytest.mark.parametrize(
    ("grades", "grade", "favors", "words"),
    [
        ("A A A", "A", None, "No method finds"),
        ("C A C", "C", "F", "not confirmed by SIBTEST"),
        ("~C C C", "A", None, "may be chance"),
        ("A C B", "A", None, "Raised by SIBTEST and Mantel-Haenszel, but not confirmed"),
        ("-B -C -C", "B", "M", "moderate difference, found by the explanatory"),
        ("xC A A", "C", None, "changes direction"),
        ("? B A", "B", "F", "model could not judge it"),
        ("? ~B B", "A", None, "may be chance"),
        ("? ? ?", None, None, "No method could judge it: too few."),
    ],
)
def test_rule(result, grades, grade, favors, words):
    row = overall_flags(with_grades(result, grades)).iloc[0]
    assert (row.grade, row.favors) == (grade, favors)
    assert words in row.reason


def test_without_adjustment_the_first_methods_grade_stands(result):
    assert set(overall_flags(with_grades(result, "~B A A"), adjusted=False)["grade"]) == {"B"}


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


def test_guessing_and_a_gap_do_not_mislead_the_overall_flag():
    rates = eirm.power(
        n_persons=4000, n_items=30, model="3pl", guessing=0.25, sd=1.5, gap=-2,
        replications=3, seed=1,
    ).table  # fmt: skip
    assert rates["false_flag_rate"].item() < 0.05
