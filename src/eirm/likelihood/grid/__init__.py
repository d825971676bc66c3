"""The marginal likelihood of one ability, on a grid of nodes that persons share.

Person p has ability ``mean[p] + spread[p] * u``, with u standard normal. At a node z of the grid,
step s of row type t has the linear predictor

    eta[s, t] = intercept[s, t] + slope[t] * z

and P[k, t](z) is the probability of category k. If n[p, k, t] counts the person's responses,

    L[p] = sum over z of w[p](z) * exp(sum over k and t of n[p, k, t] * log P[k, t](z))

The exponent is one matrix product, persons by nodes, for any pattern of missing responses (Bock
and Aitkin, 1981). The persons who share nodes are a *cohort*, of one of two kinds:

One population
    All have the same mean and spread. The nodes are values of u, w is the standard normal
    density, and ``intercept = easiness + discrimination * (mean + shift)`` and
    ``slope = discrimination * spread``. Any spread will do, zero included.
A latent regression
    The nodes are abilities, and w[p] is the person's own normal density, so that
    ``intercept = easiness + discrimination * shift`` and ``slope = discrimination``.

With g[p](z) the gradient of the logarithm of a term of the sum, and E and Cov taken over the
person's posterior on the nodes, the gradient is the sum of E g[p], and the observed information
is the sum of ``E(-g'[p]) - Cov g[p]`` (Louis, 1982).

========== ==============================================================================
cohorts    divides the persons into cohorts, and counts their responses
curves     gives log P and its derivatives in the *curve parameters*: intercepts, slope, guessing
nodes      places the nodes, and gives their weights w
integrals  takes the sums over nodes and persons
assembly   applies the chain rule, from the curve parameters to the coefficients
likelihood puts them together behind the `Likelihood` protocol
bank       does all this on sparse responses, with a structured information
========== ==============================================================================
"""

from eirm.likelihood.grid.likelihood import GridLikelihood

__all__ = ["GridLikelihood"]
