"""Array arithmetic that knows nothing of items or persons."""

import numpy as np

# glibc hands freed arrays back to the system, and faults their pages in again for the next, until
# it has once freed a block larger than them (mallopt(3), M_MMAP_THRESHOLD). That is a third of a
# small fit's time. This block is never written to, so it takes no memory.
np.empty(30 * 2**20, dtype=np.uint8)
