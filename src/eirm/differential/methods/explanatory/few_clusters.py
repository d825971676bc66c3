"""Student's t for errors from clusters, of which a small focal group may have only a few."""

from dataclasses import replace

import numpy as np
from scipy import special

from eirm.differential.methods.explanatory.significance import ContrastTests
from eirm.differential.methods.explanatory.slopes.guessed_items import skewed_interval
from eirm.differential.study import Study


def cluster_df(study: Study, focal: int) -> float:
    """Return Satterthwaite's degrees of freedom for a difference between two groups' means.

    Each cluster counts by its share of that difference's variance among independent persons.
    """
    if study.pooled:
        study, focal = study.against_rest(focal), 0
    clusters = study.design.clusters
    assert clusters is not None
    weights = np.ones(len(clusters)) if study.weights is None else study.weights
    squares = (weights / np.bincount(study.group, weights)[study.group]) ** 2
    shares = np.bincount(clusters, squares * np.isin(study.group, [0, focal + 1]))
    return max(float(shares.sum() ** 2 / (shares @ shares)) - 1, 1.0)


def with_cluster_df(tests: ContrastTests, study: Study, focal: int) -> ContrastTests:
    """Refer one focal group's tests and intervals to t in place of the normal distribution."""
    df = cluster_df(study, focal)
    quantile = special.stdtrit(df, 1 - study.alpha / 2)
    low, high = skewed_interval(tests.estimate, tests.se, tests.statistic, quantile)
    return replace(tests, pvalue=special.fdtrc(1, df, tests.statistic), low=low, high=high)
