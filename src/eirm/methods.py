"""Options objects for the ``method=`` of `eirm.dif` and `eirm.dbf`.

>>> SIBTEST(guessing=0.2).name
'sibtest'
"""

from eirm.differential.explanatory import EIRM
from eirm.differential.irt_lr import IRTLR
from eirm.differential.logistic import Logistic
from eirm.differential.mantel_haenszel import MH
from eirm.differential.sibtest import SIBTEST, CrossingSIBTEST
from eirm.differential.standardization import STD

__all__ = ["EIRM", "IRTLR", "MH", "SIBTEST", "STD", "CrossingSIBTEST", "Logistic"]
