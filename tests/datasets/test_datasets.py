from importlib.resources import files

import numpy as np

from eirm.datasets import lsat, verbal_aggression


def test_verbal_aggression_has_lme4s_columns_and_levels():
    long = verbal_aggression()
    assert " ".join(long) == "Anger Gender item resp id btype situ mode r2"
    levels = {name: list(long[name].cat.categories) for name in long.columns[1:]}
    assert levels.pop("id") == [str(number) for number in range(1, 317)]
    assert levels.pop("item") == [
        f"S{situation}{mode}{behaviour}".replace("S4WantCurse", "S4wantCurse")
        for mode in ("Want", "Do")
        for situation in range(1, 5)
        for behaviour in ("Curse", "Scold", "Shout")
    ]
    assert levels == {
        "Gender": ["F", "M"],
        "resp": ["no", "perhaps", "yes"],
        "btype": ["curse", "scold", "shout"],
        "situ": ["other", "self"],
        "mode": ["want", "do"],
        "r2": ["N", "Y"],
    }
    assert [name for name in long.columns[1:] if long[name].cat.ordered] == ["resp"]


def test_verbal_aggression_is_complete_and_consistent():
    long = verbal_aggression()
    assert (long.groupby(["id", "item"], observed=False).size() == 1).all()
    assert ((long["resp"] > "no") == (long["r2"] == "Y")).all()
    assert long["Anger"].head(4).tolist() == [20, 11, 17, 21]
    assert long.drop_duplicates("id")["Gender"].value_counts().to_dict() == {"F": 243, "M": 73}


def test_changing_a_loaded_frame_leaves_the_next_one_alone():
    long = verbal_aggression()
    long.loc[0, ["Anger", "r2"]] = [0, "Y"]
    assert verbal_aggression().loc[0, ["Anger", "r2"]].tolist() == [20, "N"]


def test_lsat_has_the_published_score_distribution():
    assert np.bincount(lsat().sum(axis=1)).tolist() == [3, 20, 85, 237, 357, 298]


def test_the_terms_are_shipped_beside_the_data():
    folder = files("eirm.datasets")
    assert "General Public License" in (folder / "NOTICE.txt").read_text()
    assert (folder / "GPL-2.txt").is_file()
