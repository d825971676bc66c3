"""A result of `fit_irt` answers as the same model from a formula does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import eirm

FORMULA = "response ~ 0 + item + group + (1|person)"
GROUPS = {"group": "group", "reference": "reference"}


@pytest.fixture(scope="module")
def exam():
    return eirm.simulate(800, 6, model="2pl", gap=-0.4, seed=1)


@pytest.fixture(scope="module")
def preset(exam):
    return eirm.fit_irt(exam, "2pl", **GROUPS)


@pytest.fixture(scope="module")
def by_formula(exam):
    reference_first = exam.to_long().astype({"group": str}).replace({"reference": "a"})
    return eirm.fit(FORMULA, reference_first, discrimination="0 + item", spread="group")


def test_terms(preset, by_formula):
    ours, theirs = preset.wald_test_terms(), by_formula.wald_test_terms()
    assert ours["df"].to_dict() == {"group": 1, "spread:group": 1, "discrimination:item": 5}
    same = ["group", "discrimination:item"]  # the formula's spread is a logarithm
    assert_allclose(ours.loc[same, "statistic"], theirs.loc[same, "statistic"], rtol=2e-3)
    ratios = preset.drop1().table["statistic"].iloc[1:]
    assert_allclose(ratios, by_formula.drop1(ratios.index).table["statistic"].iloc[1:], atol=2e-3)


@pytest.mark.parametrize("options", [{"anchor": ["item1", "item2"]}, {"free": "b"}])
def test_dif_terms_are_those_that_anova_finds(preset, options):
    free = preset.update(**options)
    terms = [name for name in free.wald_test_terms().index if name.endswith("item:group")]
    test = free.lr_test(terms)
    assert test.statistic == pytest.approx(2 * (free.llf - preset.llf), abs=2e-3)
    assert test.df == free.likelihood.n_params - preset.likelihood.n_params


def test_margins_also_from_a_file(preset, by_formula, tmp_path):
    preset.save(tmp_path / "model.json")
    options = {"scale": "response", "effects": "marginal"}
    expected = by_formula.marginal_means("group", **options).table
    for model in (preset, eirm.load(tmp_path / "model.json")):
        assert_allclose(model.marginal_means("group", **options).table, expected, atol=1e-4)
    assert_allclose(*(m.marginal_effects().table.iloc[:, :2] for m in (preset, by_formula)), 1e-3)


def test_crossed_groups_have_a_column_each(exam):
    frame = exam.to_wide().assign(half=np.arange(800) % 2)
    both = eirm.Responses.from_wide(frame, items=list(exam.items))
    model = eirm.fit_irt(both, "1pl", group=["group", "half"], reference="reference:0")
    means = model.marginal_means("group", by="half").table["estimate"]
    gap = means["1", "focal"] - means["0", "reference"]
    assert gap == pytest.approx(model.groups.loc["focal:1", "mean"])


def test_the_groups_sds_have_profiles(preset):
    table = preset.varcorr(method="profile")
    assert table["status"].tolist() == ["fixed", "ok"]
    assert_allclose(table["sdcor"], preset.groups["sd"])
    test = preset.lr_test(f"sd[focal] = {table.loc[1, 'ci_low']}")
    assert test.statistic == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-2)


def test_update_takes_options_and_no_formula(preset, exam):
    assert preset.update(model="1pl").llf == eirm.fit_irt(exam, "1pl", **GROUPS).llf
    with pytest.raises(eirm.OptionError, match="no formula"):
        preset.update(". ~ . + group")
