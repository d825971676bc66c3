"""A loaded model is the saved one, bit for bit, and holds no person."""

import dataclasses
import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from reference.saved.kinds import KINDS, RASCH, exam, fitted, numbers
from scipy import sparse

import eirm
from eirm import DataError, EirmError, EirmWarning, OptionError
from eirm.formula import Formula

NEW = exam(3, seed=2)

#: Fields that a loaded model lacks on purpose. Every other one must come back.
NOT_SAVED = {
    "Scale.notes",  # among the sample's notes
    "Scale.warnings",
}
#: How many fields each part has. A new one must be written and read in eirm.results.storage, or
#: derived there. Then add a kind of model in which it is not at its default, and count it here.
FIELDS = {
    "FittedModel": 15, "ModelSpec": 11, "Priors": 5, "ItemResponseModel": 12, "Recipe": 8,
    "Variable": 4, "Contrasts": 7, "ResponseCoding": 3, "Scale": 6, "Roles": 8, "Extension": 2,
    "HeldValues": 5, "ParameterMap": 2, "Estimates": 9, "VarianceComponent": 7, "Covariance": 5,
    "LevelEffects": 3, "FitRecord": 7, "Integration": 7, "FitStatistics": 16,
    "VarianceShares": 3, "ItemGrid": 8, "ReferenceGrid": 3,
}  # fmt: skip
#: These follow from a formula's text and levels, or from a family's name.
DERIVED = {"Formula", "CodedTerm", "Binomial", "Poisson", "Adjacent", "Cumulative"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def reloaded(model, path):
    model.save(path)
    return eirm.load(path)


def assert_same(saved, loaded, where):
    kind = type(saved).__name__
    if isinstance(saved, Formula):
        assert (saved.text, saved.terms) == (loaded.text, loaded.terms), where
    elif kind in DERIVED:
        assert repr(saved) == repr(loaded), where
    elif dataclasses.is_dataclass(saved):
        names = [field.name for field in dataclasses.fields(saved)]
        assert len(names) == FIELDS.get(kind), f"{kind} has a field that may not be saved"
        for name in names:
            if f"{kind}.{name}" not in NOT_SAVED:
                assert_same(getattr(saved, name), getattr(loaded, name), f"{where}.{name}")
    elif isinstance(saved, dict):
        assert set(saved) == set(loaded), where
        for key, value in saved.items():
            assert_same(value, loaded[key], f"{where}[{key}]")
    elif sparse.issparse(saved):
        assert_same(saved.toarray(), loaded.toarray(), where)
    elif isinstance(saved, pd.Index):
        assert saved.tolist() == loaded.tolist(), where
    elif isinstance(saved, np.ndarray) and loaded is None:
        assert not saved.any(), where
    elif isinstance(saved, np.ndarray | float):
        assert np.shape(saved) == np.shape(loaded) or not np.size(saved), where
        np.testing.assert_array_equal(np.ravel(saved), np.ravel(loaded), where)
    elif isinstance(saved, tuple):
        for k, (first, second) in enumerate(zip(saved, loaded, strict=True)):
            assert_same(first, second, f"{where}[{k}]")
    else:
        assert saved == loaded, where


def outcome(call, model):
    try:
        return call(model)
    except EirmError as error:
        return f"{type(error).__name__}: {error}"


CALLS = [
    lambda m: str(m.summary()),
    lambda m: (m.warnings, m.notes, m.n_persons, m.converged, m.nagq, m.formula),
    lambda m: m.cov_params(),
    lambda m: m.wald_test_terms(),
    lambda m: m.contrast(np.ones((1, len(m.params)))),
    lambda m: m.varcorr(),
    lambda m: m.icc(),
    lambda m: m.difficulties() if m.fitted.variances else None,
    lambda m: m.information() if m.fitted.variances else None,
    lambda m: m.facet_measures() if m.fitted.variances else None,
    lambda m: m.marginal_means("item", scale="response").table,
    lambda m: m.marginal_effects("group", data=NEW).table,
    lambda m: m.predict(NEW, effects=list(m.fitted.shared_effects), scale="link"),
    lambda m: m.abilities("wle", data=NEW),
    lambda m: m.plausible_values(2, data=NEW, seed=1) if len(m.fitted.variances) == 1 else None,
    lambda m: getattr(m, "groups", None),
]


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_comes_back_exactly(kind, path):
    model = fitted(kind)
    loaded = reloaded(model, path)
    assert type(loaded) is type(model)
    assert_same(model.fitted, loaded.fitted, "fitted")
    assert_same(model.likelihood, loaded.likelihood, "likelihood")
    assert_same(model.variance_shares, loaded.variance_shares, "variance_shares")
    assert_same(numbers(model, NEW), numbers(loaded, NEW), "numbers")
    for call in CALLS:
        before, after = outcome(call, model), outcome(call, loaded)
        if isinstance(before, pd.DataFrame):
            pd.testing.assert_frame_equal(before, after, check_exact=True)
        elif isinstance(before, pd.Series):
            pd.testing.assert_series_equal(before, after, check_exact=True)
        else:
            assert before == after
    text = path.read_text()
    assert "candidate" not in text
    loaded.save(path)
    assert path.read_text() == text


def test_the_grids_have_no_field_that_is_not_saved():
    model = fitted("rasch")
    for grid in (model.item_grid, model.reference_grid):
        assert len(dataclasses.fields(grid)) == FIELDS[type(grid).__name__]


def test_another_process_scores_a_single_candidate_identically(path):
    model, one = fitted("irt_3pl"), NEW.iloc[:6]
    model.save(path)
    code = (
        "import sys, eirm, pandas as pd; one = pd.read_csv(sys.stdin); "
        "print(eirm.load(sys.argv[1]).abilities(data=one).to_numpy().tolist())"
    )
    run = subprocess.run(
        [sys.executable, "-c", code, path], input=one.to_csv(), text=True, capture_output=True
    )
    assert json.loads(run.stdout) == model.abilities(data=one).to_numpy().tolist()


def test_loaded_models_are_compared_tabled_and_pickled(path):
    models = fitted("rasch"), eirm.fit("y ~ 0 + item + group + (1|id)", exam())
    loaded = [pickle.loads(pickle.dumps(reloaded(model, path))) for model in models]
    assert eirm.anova(*loaded).table.equals(eirm.anova(*models).table)
    assert eirm.anova(loaded[0], models[1]).tests[0].df == 1
    assert str(eirm.model_table(loaded)) == str(eirm.model_table(list(models)))


@pytest.mark.parametrize("kind", ["rasch", "irt_3pl"])
@pytest.mark.parametrize(
    "call",
    [
        lambda m: m.abilities(),
        lambda m: m.ranef(),
        lambda m: m.predict(),
        lambda m: m.predict(NEW),
        lambda m: m.residuals(),
        lambda m: m.simulate(),
        lambda m: m.bootstrap(2),
        lambda m: m.conf_int(method="profile"),
        lambda m: m.lr_test({m.params.index[0]: 1}),
        lambda m: m.update(),
        lambda m: m.plausible_values(),
        eirm.item_fit,
    ],
)
def test_what_needs_the_data_says_so(kind, call, path):
    with pytest.raises(DataError, match="saved model holds"):
        call(reloaded(fitted(kind), path))


def test_the_file_does_not_grow_with_the_persons(path):
    sizes = []
    for n_persons in (600, 3000):
        eirm.fit("y ~ item + ses + (1|id) + (1|id:half)", exam(n_persons), nagq=1).save(path)
        sizes.append(path.stat().st_size)
    assert sizes[1] < 1.02 * sizes[0]


def test_a_warning_loses_the_persons_that_it_names(path):
    frame = exam()
    with pytest.warns(EirmWarning, match="candidate1x0"):
        model = eirm.fit(RASCH, pd.concat([frame, frame.head(2)]))
    assert "2 rows are duplicates" in reloaded(model, path).warnings[0]
    assert "candidate" not in path.read_text()


def test_no_covariate_of_a_person_is_saved(path):
    frame = exam(201)  # the ends of the central 95% are then two persons' own values
    grid = reloaded(eirm.fit("y ~ item + ses + (1|id)", frame), path).reference_grid
    assert np.abs(grid.covariates["ses"].to_numpy()[:, None] - frame["ses"].unique()).min() > 1e-6


def test_item_curves_for_each_person_are_not_saved(path):
    frame = exam()
    eirm.fit("y ~ item * cut(ses, [-9, 0, 9]) + (1|id)", frame).save(path)
    assert not any(repr(ses) in path.read_text() for ses in frame["ses"].unique().tolist())


@pytest.mark.filterwarnings("ignore::eirm.EirmWarning")
@pytest.mark.parametrize(
    ("formula", "options", "words"),
    [
        ("y ~ 0 + item + id", {}, "may be the persons"),
        ("y ~ 0 + item + pupil", {}, "may be the persons"),
        ("y ~ 0 + item + factor(number)", {}, "may be the persons"),
        ("y ~ pupil + (1|item)", {}, "may be the persons"),
        ("y ~ 0 + item + pupil", {"person": "pupil"}, "tell the persons apart"),
        ("y ~ item + I(pupil == 'x') + (1|id)", {}, "tell the persons apart"),
        ("y ~ item + as.numeric(factor(pupil)) + (1|id)", {}, "tell the persons apart"),
        ("y ~ item + (1|relevel(id, 2))", {}, "tell the persons apart"),
        ("y ~ item + (1|as.numeric(factor(id)))", {}, "tell the persons apart"),
        ("y ~ item * rare + (1|id)", {}, "only one person has 'yes'"),
        ("y ~ item + (1|pupil) + (1|pupil:time)", {}, "person='pupil'"),
    ],
)
def test_a_coefficient_of_one_person_is_refused(formula, options, words, path):
    frame = exam(40).assign(pupil=lambda f: f["id"], number=np.arange(240) // 6)
    frame["rare"] = np.where(frame["number"] == 0, "yes", "no")
    frame["time"] = (frame["number"] + np.arange(240)) % 2
    with pytest.raises(DataError, match=words):
        eirm.fit(formula, frame, nagq=1, **options).save(path)
    assert not path.exists()


def test_a_school_of_one_keeps_its_effect_to_itself(path):
    frame = exam().astype({"school": str})
    frame.loc[:5, "school"] = "home of one"
    with pytest.warns(EirmWarning, match="one person each"):
        loaded = reloaded(eirm.fit("y ~ item + (1|id) + (1|school)", frame), path)
    assert "home of one" not in path.read_text()
    assert len(loaded.fitted.shared_effects["school"].levels) == 20


def test_a_failed_save_leaves_the_older_file(path, monkeypatch):
    path.write_text("older")
    monkeypatch.setattr("eirm.results.storage.files.MOST_BYTES", 2000)
    with pytest.raises(eirm.TooLargeError, match="7 parameters"):
        fitted("rasch").save(path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["older"]
    with pytest.raises(OptionError, match=r"\.json"):
        fitted("rasch").save(path.with_suffix(".pkl"))
