"""Replicate weights: how a survey names them, and the weights themselves."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Self

import numpy as np
import pandas as pd

from eirm.arrays import Bools, Floats, Ints, sum_by
from eirm.errors import DataError, OptionError, TooLargeError, check_choice, listing
from eirm.responses.labels import Names
from eirm.responses.selection import choose

MOST_REPLICATES = 2_000
_TITLES = {
    "jk1": "delete-one jackknife",
    "jk2": "paired jackknife",
    "jk2-full": "two-sided paired jackknife",
    "brr": "balanced repeated replication",
}
#: Weights in files are rounded, so a smaller share of the largest eigenvalue is zero.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Replicates:
    """A survey's replicate weights, for ``replicates=`` in a fit, a DIF analysis or a report.

    The variance of an estimate is a factor times the sum, over the R replicates, of the squared
    differences between the replicate's estimate and the whole sample's. Give one of `fay`,
    `method` and `scale` to set that factor. `jackknife` and `brr` make the weights from zones.

    Parameters
    ----------
    columns : str or list of str
        The columns that hold the replicate weights: a pattern such as ``"W_FSTURWT*"``, a range
        ``"rw1:rw80"``, or their names. Each is a whole weight, not a multiplier of one.
    fay : float, optional
        Fay's coefficient k for balanced repeated replication, which is 0.5 in PISA. The factor is
        1 / (R (1 - k)^2).
    method : {"jk1", "jk2", "jk2-full", "brr"}, optional
        A jackknife that drops one cluster at a time, with the factor (R - 1) / R; a paired
        jackknife with one replicate for each zone (1) or two (1/2); or plain BRR (1 / R).
    scale : float, optional
        The factor itself, for any other scheme.
    n_jobs : int, optional
        The workers that refit the replicates; -1 is one for each core. By default an enclosing
        ``joblib.parallel_config`` decides, and otherwise there is one.
    zone : str, optional
        In place of `columns`; see `jackknife` and `brr`.
    half : str, optional
        In place of `columns`; see `jackknife` and `brr`.

    References
    ----------
    Wolter (2007), Introduction to Variance Estimation, chapters 3 and 4.
    Judkins (1990), Journal of Official Statistics.

    Examples
    --------
    >>> print(Replicates("W_FSTURWT*", fay=0.5))
    balanced repeated replication (Fay 0.5) from W_FSTURWT*
    """

    columns: str | Sequence[str] = ()
    _: KW_ONLY
    fay: float | None = None
    method: str | None = None
    scale: float | None = None
    n_jobs: int | None = None
    zone: str | None = None
    half: str | None = None

    def __post_init__(self) -> None:
        if isinstance(self.columns, Iterable) and not isinstance(self.columns, str):
            is_table = getattr(self.columns, "ndim", 1) > 1
            object.__setattr__(self, "columns", (None,) if is_table else tuple(self.columns))
        names = self.columns if isinstance(self.columns, tuple) else (self.columns,)
        zones = [name for name in (self.zone, self.half) if name is not None]
        if not all(isinstance(name, str) for name in (*names, *zones)):
            raise OptionError("Replicates takes the names of columns, not their values.")
        if bool(self.columns) == (self.zone is not None):
            raise OptionError(
                "Give Replicates the columns of replicate weights, or use "
                "Replicates.jackknife(zone, half)."
            )
        self._check_factor()
        if self.zone is not None and (self.half is None) != (self.method == "jk1"):
            raise OptionError("A paired jackknife and BRR need a zone and a half; jk1 has no half.")

    def _check_factor(self) -> None:
        if self.method is not None:
            check_choice("replication method", self.method, _TITLES)
        method = None if self.method == "brr" and self.fay is not None else self.method
        n_given = sum(option is not None for option in (self.fay, method, self.scale))
        if n_given != 1 or (self.zone is not None and self.scale is not None):
            raise OptionError(
                "Say in one way how the replicate weights were made, since the errors depend on "
                "it: fay=0.5 (PISA); method='jk1', 'jk2', 'jk2-full' or 'brr'; or scale= for the "
                "factor on the sum of squares. The survey's technical report tells which."
            )
        if self.fay is not None and not (isinstance(self.fay, Real) and 0 <= self.fay < 1):
            raise OptionError(f"fay must be at least 0 and below 1, such as 0.5; got {self.fay!r}.")
        scale = self.scale
        if scale is not None and not (isinstance(scale, Real) and 0 < scale < np.inf):
            raise OptionError(f"scale must be a positive number; got {scale!r}.")

    @classmethod
    def jackknife(
        cls,
        zone: str,
        half: str | None = None,
        *,
        two_sided: bool = False,
        n_jobs: int | None = None,
    ) -> Self:
        """Make jackknife replicates from zones and their halves, or from clusters.

        Parameters
        ----------
        zone : str
            The column of the zones, such as JKZONE in TIMSS and PIRLS.
        half : str, optional
            The column, such as JKREP, whose two values split each zone. A zone's replicate doubles
            the weights of the half with the higher value and drops the other half. Without `half`,
            each value of `zone` is a cluster, and a replicate drops one cluster.
        two_sided : bool
            Whether each zone also has the opposite replicate, as in TIMSS from 2015.
        n_jobs : int, optional
            The workers that refit the replicates.

        Returns
        -------
        Replicates

        Examples
        --------
        >>> print(Replicates.jackknife("JKZONE", "JKREP"))
        paired jackknife from JKZONE, JKREP
        """
        method = "jk2-full" if two_sided else "jk1" if half is None else "jk2"
        return cls(method=method, n_jobs=n_jobs, zone=zone, half=half)

    @classmethod
    def brr(cls, zone: str, half: str, *, fay: float = 0.5, n_jobs: int | None = None) -> Self:
        """Make balanced repeated replicates from zones and their halves.

        Their number is the first power of two above the number of zones.

        Parameters
        ----------
        zone : str
            The column of the zones.
        half : str
            The column whose two values split each zone.
        fay : float
            A replicate multiplies the weights of one half of every zone by this, and those of the
            other half by 2 minus this.
        n_jobs : int, optional
            The workers that refit the replicates.

        Returns
        -------
        Replicates

        Examples
        --------
        >>> print(Replicates.brr("zone", "half"))
        balanced repeated replication (Fay 0.5) from zone, half
        """
        return cls(fay=fay, n_jobs=n_jobs, zone=zone, half=half)

    def __str__(self) -> str:
        names = [self.columns] if isinstance(self.columns, str) else self.names
        source = ", ".join(names) if len(names) < 3 else f"{names[0]} to {names[-1]}"
        return f"{self.title} from {source}"

    @property
    def title(self) -> str:
        """The name of the scheme."""
        if self.fay:
            return f"{_TITLES['brr']} (Fay {self.fay:g})"
        if self.scale is not None:
            return f"replication (scale {self.scale:g})"
        return _TITLES[self.method or "brr"]

    @property
    def names(self) -> list[str]:
        """The columns in use, or the pattern that stands for them."""
        columns = [self.columns] if isinstance(self.columns, str) else self.columns
        return [name for name in (*columns, self.zone, self.half) if name is not None]

    def among(self, available: Iterable[object], person_weights: str | None) -> Self:
        """Write a pattern or range out as names. It never takes in the whole sample's weight.

        :meta private:
        """
        if self.zone is not None:
            return self
        names = [name for name in available if isinstance(name, str) and name != person_weights]
        chosen = [names[k] for k in choose(self.columns, Names(names, "column"))]
        return replace(self, columns=tuple(chosen))

    def factor(self, n_replicates: int) -> float:
        """Return what the sum of squares is multiplied by.

        :meta private:
        """
        if self.scale is not None:
            return float(self.scale)
        jackknives = {"jk1": 1 - 1 / n_replicates, "jk2": 1.0, "jk2-full": 0.5}
        if self.method in jackknives:
            return jackknives[self.method]
        return 1 / (n_replicates * (1 - (self.fay or 0)) ** 2)


@dataclass(frozen=True, eq=False)
class ReplicateWeights:
    """Each replicate's weights, as multiples of the whole sample's.

    Attributes
    ----------
    scheme
        What the user asked for.
    unit : (persons,)
        Each person's row of `multipliers`.
    multipliers : (units, replicates)
    """

    scheme: Replicates
    unit: Ints
    multipliers: Floats

    @classmethod
    def from_zones(cls, scheme: Replicates, values: Mapping[str, pd.Series]) -> Self:
        """Build the replicates of each person's zone and half."""
        zone, zones = _sorted_codes(values[str(scheme.zone)])
        _check_count(len(zones), f"{scheme.zone!r} makes")
        own_zone = np.eye(len(zones))
        if scheme.half is None:
            return cls(scheme, zone, (1 - own_zone) * len(zones) / (len(zones) - 1))
        half, halves = _sorted_codes(values[scheme.half])
        if len(halves) != 2:
            raise DataError(
                f"{scheme.half!r} must split each zone with two values, such as 0 and 1, but it "
                f"holds {listing(halves)}. Check the order of zone and half."
            )
        if len(np.unique(2 * zone + half)) == len(zones):
            raise DataError(
                f"No value of {scheme.zone!r} holds both values of {scheme.half!r}, so these are "
                "not zones and their halves. A zone is a pair of sampled schools or other units."
            )
        if scheme.method == "jk2":
            change = own_zone
        elif scheme.method == "jk2-full":
            change = np.hstack([own_zone, -own_zone])
        else:
            from scipy.linalg import hadamard

            # The first row is constant, and would favour the same half in every replicate.
            signs = hadamard(2 ** len(zones).bit_length())[1 : len(zones) + 1]
            change = signs * (1.0 - (scheme.fay or 0))
        return cls(scheme, half * len(zones) + zone, np.vstack([1 - change, 1 + change]))

    @classmethod
    def from_columns(
        cls, scheme: Replicates, columns: Sequence[Floats], weights: Floats | None
    ) -> Self:
        """Take the replicate weights (persons,) beside the whole sample's, on any scale."""
        _check_count(len(columns), f"{listing(scheme.names)} makes")
        multipliers = np.array(columns)
        _check_centred(multipliers, weights)
        if weights is not None:
            multipliers /= weights
        return cls(scheme, np.arange(multipliers.shape[1]), multipliers.T)

    def __len__(self) -> int:
        return self.multipliers.shape[1]

    def __str__(self) -> str:
        return f"{self.scheme.title}, {len(self):,} replicates"

    @property
    def factor(self) -> float:
        """What the sum of squares over the replicates is multiplied by."""
        return self.scheme.factor(len(self))

    @cached_property
    def df(self) -> int:
        """The number of independent ways in which the replicates differ from the whole sample."""
        present = self.multipliers[np.unique(self.unit)]
        centred = present - present.mean(axis=0)
        values = np.linalg.eigvalsh(centred.T @ centred)
        return int(np.count_nonzero(values > _ROUNDING * values[-1]))

    @property
    def varies_within(self) -> bool:
        """Whether some replicate changes these persons' weights relative to each other."""
        present = self.multipliers[np.unique(self.unit)]
        return bool(np.ptp(present, axis=0).max() > 1e-3 * present.mean())

    def select(self, persons: Ints | Bools) -> Self:
        """Return the replicates of some persons."""
        return replace(self, unit=self.unit[persons])

    def rescaled(self, weights: Floats | None) -> Floats:
        """Return `multipliers` such that every replicate has the whole sample's total weight."""
        mass = sum_by(self.unit, weights, len(self.multipliers))
        totals = mass @ self.multipliers
        if not totals.all():
            raise DataError(
                f"Replicate {totals.argmin() + 1} gives no weight to anyone in this analysis, so "
                "the sampling error cannot be estimated. The persons must span several zones."
            )
        return self.multipliers * (mass.sum() / totals)


def _sorted_codes(values: pd.Series) -> tuple[Ints, pd.Index]:
    """Number the labels in order of value, so that neither row order nor storage type matters."""
    codes, labels = pd.factorize(values)
    labels = pd.Index(np.asarray(labels))
    numbers = pd.to_numeric(labels.astype(object), errors="coerce")
    order = (labels.astype(str) if numbers.hasnans else numbers).argsort()
    return np.argsort(order)[codes], labels[order]


def _check_count(n: int, subject: str) -> None:
    if n < 2:
        raise DataError(f"Errors need several replicates, and {subject} {n}.")
    if n > MOST_REPLICATES:
        raise TooLargeError(
            f"{subject} {n:,} replicates; the limit is {MOST_REPLICATES:,}. Merge zones, or use "
            "cluster= for sandwich errors, which need no refits."
        )


def _check_centred(replicates: Floats, weights: Floats | None) -> None:
    """Refuse replicate weights (replicates, persons) that do not vary around the whole sample's.

    A difference that all replicates share would count as sampling error. In any scheme, about
    1 / R of the squared differences is shared.
    """
    whole = np.ones(replicates.shape[1]) if weights is None else weights / weights.mean()
    scaled = replicates / replicates.mean(axis=1, keepdims=True)
    mean, varying = scaled.mean(axis=0), scaled.var(axis=0).sum()
    shared, around_one = ((mean - whole) ** 2).sum(), ((mean - 1) ** 2).sum()
    if varying < _ROUNDING**2 * len(mean):
        raise DataError("The replicate weights are all the same. Check the columns' names.")
    if around_one < shared / 4:
        raise DataError(
            "The replicate columns vary around one, not around person_weights, so they are "
            "multipliers. Multiply each by the sampling weight first."
        )
    if shared > max(0.1, 3 / len(replicates)) * (shared + varying):
        raise DataError(
            "The replicate weights do not vary around the whole sample's weights. Give the weight "
            "that they were made from as person_weights=, such as W_FSTUWT in PISA."
        )
