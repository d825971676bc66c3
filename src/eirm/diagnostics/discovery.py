"""P-values adjusted for the number of items or pairs tested."""

import numpy as np

from eirm.arrays import Floats


def adjust_pvalues(pvalues: Floats) -> Floats:
    """Apply Benjamini and Hochberg's adjustment to the p-values that are not NaN."""
    from scipy.stats import false_discovery_control

    adjusted, tested = pvalues.copy(), np.isfinite(pvalues)
    adjusted[tested] = false_discovery_control(pvalues[tested])
    return adjusted
