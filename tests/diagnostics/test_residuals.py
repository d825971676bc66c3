import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference.checks.expected import EXPECTED, measurement, mirt_measurement, responses

import eirm
from eirm.diagnostics.curves import tabulate

FITS = [("binary", "Rasch"), ("binary", "2PL"), ("graded", "Rasch"), ("graded", "gpcm")]


@pytest.mark.parametrize(("name", "model"), FITS)
def test_person_fit_and_q3_match_mirt(name, model):
    theirs = EXPECTED[name][model]
    m = mirt_measurement(responses(name).scores, theirs, model)
    table, persons = eirm.person_fit(m).table.head(40), pd.DataFrame(theirs["persons"])
    assert_allclose(table["ability"], persons["ability"], atol=1e-4)
    tested = (table["status"] == "ok").to_numpy()
    assert tested.sum() > 35
    ours = table.loc[tested, ["lz", "infit", "outfit"]]
    assert_allclose(ours, persons.loc[tested, ["Zh", "infit", "outfit"]], atol=1e-4)
    assert_allclose(table.loc[tested, "infit_z"], persons.loc[tested, "z.infit"], atol=1e-3)
    expected = np.array(theirs["q3"])
    np.fill_diagonal(expected, np.nan)
    assert_allclose(eirm.q3(m).matrix, expected, atol=1e-5)


@pytest.mark.parametrize("method", ["eap", "wle"])
@pytest.mark.parametrize("model", ["1pl", "3pl"])
def test_abilities_are_the_models_own(model, method):
    exam = eirm.simulate(600, 20, model="3pl", gap=-0.7, missing=0.2, seed=1)
    fit = eirm.fit_irt(exam, model, group="group", reference="reference")
    assert_allclose(tabulate(fit).abilities(method), fit.abilities(method)["ability"], atol=1e-3)


def test_lz_star_matches_snijders_formula_for_two_parameter_items():
    fit = EXPECTED["binary"]["2PL"]
    m = mirt_measurement(responses("binary").scores, fit, "2PL")
    table = eirm.person_fit(m).table.query("status == 'ok'")
    y, a = m.scores[table.index.astype(int)], np.array(fit["slope"])
    p = m.probabilities(table["ability"].to_numpy())[0, :, 1].T
    w, v = np.log(p / (1 - p)), p * (1 - p)
    c = (v * a * w).sum(axis=1) / (v @ a**2)
    r0 = (v * (1 - 2 * p)) @ a**3 / (2 * v @ a**2)
    spread = np.sqrt((v * (w - c[:, None] * a) ** 2).sum(axis=1))
    assert_allclose(table["lz_star"], (((y - p) * w).sum(axis=1) + c * r0) / spread, atol=1e-4)


def test_lz_star_holds_its_level_and_finds_a_reversed_pattern():
    easiness = np.linspace(-2, 2, 40)
    scores = eirm.simulate(3000, 40, easiness=easiness, missing=0.2, seed=1).scores.copy()
    scores[0], scores[1], scores[2], scores[3] = easiness < 0, 1, -1, [0, 1] + [-1] * 38
    result = eirm.person_fit(measurement(scores, 1.0, easiness[:, None]))
    table = result.table
    assert table["lz_star"].idxmin() == "0"
    assert table["status"][1:4].tolist() == ["extreme score", "no responses", "too few responses"]
    assert table["pvalue"][1:4].isna().all()
    assert 0.04 < (table["pvalue"] < 0.05).mean() < 0.075
    assert "Not tested (no responses): 1." in repr(result)


def test_q3_uses_the_persons_who_answered_both_and_flags_a_copied_item():
    scores = eirm.simulate(2000, 30, booklets=6, seed=1).scores.copy()
    scores[::2, 1] = scores[::2, 0]
    fit = eirm.fit_irt(eirm.Responses.from_wide(scores), "1pl")
    result = eirm.q3(fit)
    p = fit.measurement().probabilities(fit.abilities("wle")["ability"].to_numpy())[0, :, 1].T
    expected = pd.DataFrame(scores - p).where(scores >= 0).corr().mask(np.eye(30, dtype=bool))
    assert_allclose(result.matrix, expected, atol=1e-5)
    flagged = result.table[result.table["dependent"]]
    assert flagged[["first", "second"]].to_numpy().tolist() == [list(result.matrix.index[:2])]
    assert "answered both: 225." in repr(result)


def test_q3_with_whole_weights_equals_repeated_persons():
    scores, weights = responses("binary").scores, np.arange(400) % 3
    weighted = measurement(scores, 1.0, np.zeros((12, 1)), weights=weights / 1000)
    repeated = measurement(scores.repeat(weights, axis=0), 1.0, np.zeros((12, 1)))
    assert_allclose(eirm.q3(weighted).matrix, eirm.q3(repeated).matrix)


def test_q3_without_enough_persons_is_refused():
    with pytest.raises(eirm.NotIdentifiedError, match="10 or more"):
        eirm.q3(measurement(responses("binary").scores[:9], 1.0, np.zeros((12, 1))))
