"""The information and the covariance of a model with thousands of parameters.

If abilities were known, each item's parameters would be tied only to each other and to the few
that all items share. That *complete* information is sparse. The observed information is less by
each person's posterior covariance of the score (Louis, 1982), which has a low rank.

=========== =============================================================================
blocks      divides a sparse matrix into small blocks and a border, and inverts it
missing     holds the rows of the missing information, once
information multiplies by the observed information, solves for a step, and inverts it
arrow       inverts the information of many groups, one group at a time
covariance  keeps the inverse as factors, and gives the variances that are asked for
=========== =============================================================================

A small model has plain arrays. The functions here take either kind.
"""

from eirm.numerics.structured.covariance import (
    CovarianceMatrix,
    FactoredCovariance,
    transformed,
    variances,
)
from eirm.numerics.structured.information import Information, StructuredInformation

__all__ = [
    "CovarianceMatrix",
    "FactoredCovariance",
    "Information",
    "StructuredInformation",
    "transformed",
    "variances",
]
