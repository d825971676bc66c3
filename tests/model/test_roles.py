import numpy as np
import pandas as pd
import pytest

import eirm
from eirm.errors import OptionError
from eirm.families import get_family
from eirm.formula import parse
from eirm.model.binding import bind
from eirm.model.spec import ModelSpec


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    levels = {"id": range(40), "time": ["pre", "post"], "item": list("abcdef")}
    rows = pd.MultiIndex.from_product(levels.values(), names=list(levels)).to_frame(index=False)
    person, place = rows["id"], np.tile(np.arange(6), 80)
    return rows.assign(
        mode=np.where(place < 3, "want", "do"),
        b=place / 3,
        male=person % 2,
        group=np.where(person % 2, "M", "F"),
        ses=rng.normal(size=40)[person],
        school=person // 5,
        rater=np.array(list("xyz"))[person % 3],
        position=rng.integers(6, size=480),
        biased=(place == 2) * (person % 2),
        y=rng.integers(2, size=480),
    )


def roles(terms, frame, **options):
    return bind(ModelSpec(parse(f"y ~ {terms}"), get_family("binomial"), **options), frame).roles


@pytest.mark.parametrize(
    ("terms", "term", "role"),
    [
        ("mode + (1|id)", "mode", "item"),
        ("mode + (1|id)", "Intercept", "item"),
        ("item*group + (1|id)", "item:group", "item"),
        ("item*group + (1|id)", "group", "ability"),
        ("item + male + biased + (1|id)", "biased", "item"),
        ("item + log(ses + 9) + (1|id)", "log(ses + 9)", "ability"),
        ("item + mode:male + (1|id)", "mode:male", "item"),
        ("item + mode:male + (0 + mode|id)", "mode:male", "ability"),
        ("mode + (0 + mode|id)", "mode", "item"),
        ("item + time*male + (0 + time|id)", "time", "ability"),
        ("item + time*male + (0 + time|id)", "time:male", "ability"),
        ("item*time + (0 + time|id)", "item:time", "item"),
        ("item + time + (1|id)", "time", "facet"),
        ("item + position + ses + (1|id)", "position", "facet"),
        ("item + rater + (1|id)", "rater", "facet"),
        ("offset(b) + (1|id)", "offset(b)", "item"),
        ("offset(b) + (1|id)", "Intercept", "ability"),
    ],
)
def test_fixed_terms(frame, terms, term, role):
    assert roles(terms, frame).terms[term] == role


def test_random_terms(frame):
    terms = "(1|id) + (1 + male|item) + (1 + mode|school) + (1|rater) + (1|id:mode)"
    assert roles(terms, frame).effects == {
        "id": ("ability",),
        "item": ("item", "item"),
        "school": ("ability", "item"),
        "rater": ("facet",),
        "id:mode": ("facet",),
    }


def test_the_user_names_the_items_and_the_facets(frame):
    renamed = frame.rename(columns={"item": "question", "rater": "marker"})
    terms = "question + time + marker + (1|id)"
    assert roles(terms, renamed, item="question").names("ability") == ["marker", "random id"]
    named = roles(terms, renamed, item="question", facets=("marker",))
    assert named.names("facet") == ["time", "marker"]
    assert roles("rater + (1|id)", frame, facets=()).terms["rater"] == "ability"
    with pytest.raises(OptionError, match="markr"):
        eirm.fit(f"y ~ {terms}", renamed, facets="markr")


def test_a_group_in_place_of_the_intercept_gives_up_its_reference_level(frame):
    assert roles("0 + group + item + (1|id)", frame).origin == 0
    assert roles("0 + item + group + (1|id)", frame).origin is None
    assert roles("0 + group + offset(b) + (1|id)", frame).origin is None


def test_wide_and_long_agree(frame):
    long = frame[frame["time"] == "pre"].drop(columns=["time", "position", "biased"])
    wide = eirm.Responses.from_long(long, person="id", item="item", response="y")
    terms = "mode*group + ses + rater + (1|id)"
    expected = roles(terms, long)
    assert roles(terms, wide) == expected


@pytest.mark.parametrize("groups", [2, 3])
def test_a_dif_column_belongs_to_the_items_where_persons_share_their_rows(groups):
    exam = eirm.simulate(300, 6, groups=groups, seed=1)
    exam = exam.with_dif("group", exam.groups("group").categories[-1], "item2")
    spec = ModelSpec(
        parse("response ~ item + group + dif_item2 + (1|person)"), get_family("binomial")
    )
    assert bind(spec, exam).roles.terms["dif_item2"] == "item"
