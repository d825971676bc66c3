"""Options objects for the ``method=`` of `eirm.dif` and `eirm.dbf`.

>>> SIBTEST(guessing=0.2).name
'sibtest'
"""

from eirm.differential.methods.explanatory import EIRM
from eirm.differential.methods.irt_lr import IRTLR
from eirm.differential.methods.observed.logistic import Logistic
from eirm.differential.methods.observed.mantel_haenszel import MH
from eirm.differential.methods.observed.sibtest import SIBTEST, CrossingSIBTEST
from eirm.differential.methods.observed.standardization import STD

__all__ = ["EIRM", "IRTLR", "MH", "SIBTEST", "STD", "CrossingSIBTEST", "Logistic"]
