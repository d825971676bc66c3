"""The blocked Laplace engine against the plain dense formula and finite differences."""

from itertools import cycle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from eirm.errors import NotIdentifiedError, TooLargeError
from eirm.estimation.optimizer import find_maximum
from eirm.families import get_family
from eirm.formula.design import Design, Grouping, Part
from eirm.likelihood.compressed import CompressedData
from eirm.likelihood.laplace import Laplace, cholesky, curvature, mode, ordering, rows
from eirm.likelihood.laplace.likelihood import LaplaceLikelihood
from eirm.model.covariance import Covariance, split
from eirm.model.sample import Sample, offsets, times

# A term is a grouping factor, then the covariates that vary over it.
STRUCTURES = {
    "one factor": ["id 1 x"],
    "crossed": ["id 1", "item 1"],
    "all crossed": ["group 1", "mode 1"],
    "nested": ["id 1", "school 1"],
    "three levels and items": ["id 1", "class 1", "school 1", "item 1"],
    "testlets": ["id 1", "id:testlet 1", "item 1"],
    "crossed within persons": ["id 1", "id:testlet 1", "id:mode 1"],
    "items within schools": ["id 1", "school:item 1", "school 1", "item 1"],
    "vectors": ["id 1 mode", "school 1 x", "item 1 group"],
    "variance by group": ["id group other", "item 1"],
    "two crossed remainders": ["id 1", "item 1", "rater 1 mode"],
}
FAMILIES = [
    *(("binomial", link) for link in ("logit", "probit", "cloglog")),
    *(("cumulative", link) for link in ("logit", "probit", "cloglog")),
    ("poisson", "log"),
    ("adjacent", "logit"),
]


def long_table(rng, persons, items):
    table = pd.DataFrame(np.argwhere(rng.random((persons, items)) < 0.8), columns=["id", "item"])
    table["class"] = rng.integers(0, 14, persons)[table["id"]]
    table["school"], table["testlet"] = table["class"] // 2, table["item"] // 2
    table["group"], table["mode"] = table["id"] % 2, table["item"] % 2
    table["x"], table["rater"] = np.sin(table["item"]), rng.integers(0, 5, len(table))
    return table.assign(**{"1": 1.0, "other": 1 - table["group"]})


def grouping(term, table, types, row_type):
    name, *columns = term.split()
    index = table.groupby(name.split(":")).ngroup().to_numpy()
    levels, matrix = pd.RangeIndex(index.max() + 1), types[columns].to_numpy(float)
    result = Grouping(name, levels, index, matrix, tuple(columns), (len(columns),))
    return result, Covariance.of(result, row_type)


class Problem:
    """A small model: a threshold for each step, an item covariate and a person covariate."""

    def __init__(self, terms, family=("binomial", "logit"), persons=30, items=6, shuffle=None):
        rng = np.random.default_rng(5)
        table, self.family = long_table(rng, persons, items), get_family(*family)
        steps = 3 if self.family.ordinal else 1
        trials = rng.integers(0, 3, len(table)).astype(float)
        y = rng.binomial(1, 0.6, (2, steps, len(table))).cumprod(axis=1)
        y = (y * (trials > np.arange(2)[:, None])[:, None]).sum(axis=0).astype(float)
        y[2:, table["item"] == 0] = 0
        order = np.random.default_rng(shuffle).permutation(len(table)) if shuffle else slice(None)
        table, self.y, self.trials = table.iloc[order], y[:, order], trials[order]
        by_type = table.groupby(["item", "group"], as_index=False)
        types, row_type = by_type.first(), by_type.ngroup().to_numpy()
        matrix = np.zeros((steps, len(types), steps + 2))
        matrix[..., :steps], matrix[..., steps] = np.eye(steps)[:, None], types["x"]
        offset = np.outer(np.full(steps, 0.1), types["mode"])
        absent = np.zeros(offset.shape, dtype=bool)
        absent[2:, types["item"] == 0] = True
        person = np.unique(table["id"], return_inverse=True)[1]
        by_person = np.outer(np.cos(np.arange(7)), np.eye(steps + 2)[-1])
        groupings, self.covariances = zip(
            *(grouping(term, table, types, row_type) for term in terms), strict=True
        )
        self.design = Design(
            tuple(map(str, range(steps + 2))),
            {},
            Part(
                row_type,
                sparse.csr_array(matrix.reshape(-1, steps + 2)),
                offset.ravel(),
                absent.ravel(),
            ),
            Part(np.arange(person.max() + 1) % 7, sparse.csr_array(by_person), np.arange(7) / 20),
            person,
            pd.RangeIndex(person.max() + 1),
            groupings,
        )
        self.fixed, thetas = steps + 2, sum(covariance.size for covariance in self.covariances)
        self.x = np.concatenate([0.4 - np.arange(steps), [0.3, -0.2], rng.uniform(0.3, 1, thetas)])

    def engine(self):
        return Laplace(self.design, self.y, self.trials, self.family, self.covariances)

    def dense(self, x):
        """Return the log-likelihood, the mode and H^-1, with every matrix written out."""
        design, steps, blocks = self.design, len(self.y), []
        thetas = split(x[self.fixed :], self.covariances)
        for term, covariance, theta in zip(design.groupings, self.covariances, thetas, strict=True):
            loadings = term.matrix[design.types.index] @ covariance.factor(theta)
            indicators = np.eye(len(term.levels))[term.index]
            blocks.append((indicators[..., None] * loadings[:, None]).reshape(len(loadings), -1))
        a = np.hstack(blocks)
        base = times(design, x[: self.fixed], steps) + offsets(design, steps)
        u, step = np.zeros(a.shape[1]), np.ones(1)
        while np.abs(step).max() > 1e-12:
            score, weight, _ = self.family.derivatives(base + a @ u, self.y, self.trials)
            h = np.eye(len(u)) + a.T @ (weight.sum(axis=0)[:, None] * a)
            step = np.linalg.solve(h, a.T @ score.sum(axis=0) - u)
            u += step / max(1, np.abs(a @ step).max())
        loglik = self.family.loglik(base + a @ u, self.y, self.trials).sum()
        return loglik - u @ u / 2 - np.linalg.slogdet(h)[1] / 2, u, np.linalg.inv(h)


def differences(function, x, step=1e-4):
    moves = step * np.eye(len(x))
    return np.array([function(x + move) - function(x - move) for move in moves]) / (2 * step)


def check_against_dense(problem):
    engine, x = problem.engine(), problem.x
    value, u, inverse = problem.dense(x)
    assert_allclose(engine(x).value, value, rtol=1e-11)
    start = 0
    for modes, covariances in engine.modes(x):
        numbers = start + np.arange(modes.size).reshape(modes.shape)
        assert_allclose(modes, u[numbers], atol=1e-9)
        assert_allclose(covariances, inverse[numbers[:, None], numbers[..., None]], atol=1e-6)
        start += modes.size
    factor, size = engine._require(x).factor, engine._effects.layout.size
    columns = sparse.random_array((size, 60), density=0.02, format="csc", random_state=1)
    solved = np.column_stack([factor.solve(column) for column in columns.T.toarray()])
    for given in (columns, columns.toarray()):
        assert_allclose(factor.quadratic_form(given), columns.T @ solved, atol=1e-12)
    assert_allclose(engine(x).gradient, differences(lambda x: engine(x).value, x), atol=3e-6)


def check_information(problem, monkeypatch):
    engine = problem.engine()
    with monkeypatch.context() as exact:  # differences would magnify what is left of the search
        exact.setattr(mode, "_TOLERANCE", 1e-11)
        expected = -differences(lambda x: engine(x).gradient, problem.x)
    for few in (0, 100):
        monkeypatch.setattr(curvature, "_FEW_COLUMNS", few)
        assert_allclose(problem.engine().information(problem.x), expected, rtol=1e-5, atol=2e-4)
    assert np.linalg.eigvalsh(engine.approximate_information(problem.x)).min() > 0


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("path", ["vectorised", "block by block", "compressed", "batches"])
def test_every_structure_matches_the_dense_formula(structure, path, monkeypatch):
    monkeypatch.setattr(ordering, "_meets_few", lambda *_: path in ("compressed", "batches"))
    monkeypatch.setattr(ordering, "_BLOCKS_IN_A_BATCH", 7)
    # In turn a batch is multiplied as a whole, and two are taken pair by pair.
    costs = cycle([-1e9, 1e9, 1e9] if path == "batches" else [1e9])
    monkeypatch.setattr(ordering, "_dense_cost", lambda *_: next(costs))
    monkeypatch.setattr(cholesky, "_ENTRIES_WORTH_A_CALL", 0 if path == "block by block" else 1e9)
    monkeypatch.setattr(cholesky, "_PAIRS_AT_ONCE", 200)
    monkeypatch.setattr(cholesky, "_SPARSE_AT_ONCE", 200)
    check_against_dense(Problem(STRUCTURES[structure]))


@pytest.mark.parametrize("family", FAMILIES, ids=" ".join)
def test_every_family_matches_the_dense_formula(family, monkeypatch):
    monkeypatch.setattr(rows, "_ENTRIES_IN_CACHE", 80 * (3 if get_family(*family).ordinal else 1))
    problem = Problem(["id 1 mode", "school 1", "item 1"], family)
    check_against_dense(problem)
    check_information(problem, monkeypatch)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_information_matches_differences(structure, monkeypatch):
    check_information(Problem(STRUCTURES[structure]), monkeypatch)


def test_row_and_term_order_change_nothing():
    terms = STRUCTURES["three levels and items"]
    plain, shuffled = Problem(terms, items=12), Problem(terms[::-1], items=12, shuffle=1)
    swap = [0, 1, 2, 6, 5, 4, 3]
    one, two = plain.engine()(plain.x), shuffled.engine()(plain.x[swap])
    assert_allclose(one.value, two.value, rtol=1e-12)
    assert_allclose(one.gradient[swap], two.gradient, atol=1e-8)


@pytest.mark.parametrize("family", FAMILIES, ids=" ".join)
def test_wild_points_leave_no_trace(family):
    problem = Problem(STRUCTURES["crossed"], family)
    engine = problem.engine()
    before = engine(problem.x)
    for scale in (8, 30, 0, -5, 1000):
        assert not np.isnan(engine(scale * problem.x).value)
        assert_allclose(engine(problem.x).value, before.value, rtol=1e-11)
    assert np.isfinite(engine(8 * problem.x).value)


def test_disordered_thresholds_are_rejected():
    problem = Problem(STRUCTURES["crossed"], ("cumulative", "logit"))
    assert problem.engine()(-problem.x).value == -np.inf
    with pytest.raises(NotIdentifiedError, match="thresholds meet or cross"):
        problem.engine().modes(-problem.x)


def test_the_optimizer_reaches_the_dense_maximum():
    problem = Problem(STRUCTURES["crossed"], ("adjacent", "logit"))
    sample = Sample(problem.design, problem.y, problem.trials, np.ones(1))
    data = SimpleNamespace(family=problem.family)
    compressed = CompressedData(data, sample, sample, None, problem.covariances)
    optimum = find_maximum(LaplaceLikelihood(compressed), [problem.x])
    assert optimum.record.converged
    assert_allclose(differences(lambda x: problem.dense(x)[0], optimum.point), 0, atol=2e-4)
    assert_allclose(optimum.information, problem.engine().information(optimum.point), atol=1e-5)


def layout(**levels):
    return ordering.BlockLayout(
        [
            ordering.LatentFactor(name, ordering.Partition(index, index.max() + 1), 1)
            for name, index in levels.items()
        ]
    )


def test_only_crossed_factors_go_dense():
    row = np.arange(120_000)
    nested = {"id": row // 6, "class": row // 60, "school": row // 240, "id:testlet": row // 3}
    assert layout(**nested).crossed == 0
    assert layout(**nested, **{"id:mode": row // 6 * 2 + row % 2}).crossed == 0
    assert layout(**nested, item=row % 35).crossed == 35
    bank = layout(id=row // 6, item=np.random.default_rng(0).integers(0, 1000, len(row)))
    assert bank.entries < 1000**2 + 2 * len(row)


def test_too_many_crossed_effects_are_refused():
    rng = np.random.default_rng(0)
    item = np.unique(rng.integers(0, 12_000, 200_000), return_inverse=True)[1]
    with pytest.raises(TooLargeError, match=r"'item'.*12,000 crossed effects.*limit is 10,000"):
        layout(id=np.arange(200_000) // 10, item=item)
