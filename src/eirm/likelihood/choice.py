"""The one place that chooses among the integrators."""

import numpy as np

from eirm.errors import OptionError, TooLargeError
from eirm.inference.integration import Integration
from eirm.likelihood.adaptive.likelihood import NODE_COUNTS, AdaptiveLikelihood
from eirm.likelihood.compressed import CompressedData
from eirm.likelihood.laplace.likelihood import LaplaceLikelihood
from eirm.likelihood.protocol import Likelihood
from eirm.model.data import ModelData

MOST_NODES_AN_AXIS = 1_000
MOST_NODES = 250_000


def merges_persons(data: ModelData) -> bool:
    """Tell whether the integrator of a model lets persons be merged into cells."""
    if len(data.design.groupings) <= 1:
        return True
    if data.sampling.is_complex:
        raise OptionError(
            "person_weights and cluster need the persons as the one grouping factor. "
            "Keep (1|person) alone with cluster='school', or drop them and keep (1|school)."
        )
    return False


def choose_likelihood(compressed: CompressedData, nagq: int | None) -> Likelihood:
    """Return the likelihood that a fit starts from, with `nagq` nodes or as many as it takes."""
    covariances = compressed.covariances
    dimensions = covariances[0].shape[1] if covariances else 1
    _check_nodes(nagq, len(covariances), dimensions)
    if len(covariances) > 1:
        return LaplaceLikelihood(compressed)
    if not covariances or not covariances[0].size:
        return AdaptiveLikelihood.of(compressed, Integration("none"))
    if nagq is None and dimensions in NODE_COUNTS:
        return AdaptiveLikelihood.automatic(compressed)
    if nagq is None or nagq == 1:
        return AdaptiveLikelihood.of(compressed, Integration("laplace"))
    return AdaptiveLikelihood.of(compressed, Integration("adaptive", int(nagq)))


def likelihood_under(compressed: CompressedData, integration: Integration) -> Likelihood:
    """Return the likelihood under the rule that a fit ended on, for refits and posteriors."""
    if len(compressed.covariances) > 1:
        return LaplaceLikelihood(compressed)
    return AdaptiveLikelihood.of(compressed, integration)


def _check_nodes(nagq: object, n_factors: int, dimensions: int) -> None:
    """Refuse a node count that is no count, does not apply or is past the limit."""
    if nagq is None:
        return
    if isinstance(nagq, bool) or not isinstance(nagq, int | np.integer) or nagq < 1:
        raise OptionError(
            f"nagq must be a whole number from 1 (Laplace) up, or None to choose it, not {nagq!r}."
        )
    if nagq > 1 and n_factors > 1:
        raise OptionError(
            f"nagq={nagq} needs one grouping factor, and the model has {n_factors}. "
            "Leave nagq out: several factors are fitted by Laplace's approximation."
        )
    if nagq > MOST_NODES_AN_AXIS or int(nagq) ** dimensions > MOST_NODES:
        raise TooLargeError(
            f"nagq={nagq} in {dimensions} dimensions is past the limit of {MOST_NODES_AN_AXIS:,} "
            f"nodes an axis and {MOST_NODES:,} in all. Use fewer, or leave nagq out."
        )
