"""The one type for a significance test."""

from dataclasses import dataclass
from html import escape
from typing import Self

from scipy import special


@dataclass(frozen=True, repr=False)
class HypothesisTest:
    """A test statistic with its degrees of freedom, p-value and null hypothesis in words.

    Attributes
    ----------
    name : str
    statistic, df, pvalue : float
    null : str
        The hypothesis that is tested.

    Examples
    --------
    >>> HypothesisTest.chi_square("Wald test", 3.84, 1, "the groups have the same mean")
    Wald test: statistic 3.84 on 1 df, p = 0.05004
    Null hypothesis: the groups have the same mean
    """

    name: str
    statistic: float
    df: float
    pvalue: float
    null: str

    @classmethod
    def chi_square(cls, name: str, statistic: float, df: float, null: str) -> Self:
        """Refer `statistic` to the chi-square distribution.

        :meta private:
        """
        return cls(name, float(statistic), df, float(special.chdtrc(df, statistic)), null)

    def __repr__(self) -> str:
        return (
            f"{self.name}: statistic {self.statistic:.6g} on {self.df:g} df, "
            f"p = {self.pvalue:.4g}\nNull hypothesis: {self.null}"
        )

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"
