"""What the driver asks of a DIF method.

A `Method` is a frozen set of options. ``method.prepare(study.recoded)`` does the work that no
anchor affects, such as fitting a model, and returns an `Analysis`. The driver then calls

1. `Analysis.starting_anchor`, if the anchor is ``"auto"``;
2. `Analysis.statistics` for all single items and `Analysis.suspects`, once a stage of purification;
3. `Analysis.statistics` for the studied items or bundles against the final anchor, unless the last
   stage has already given them;
4. `Analysis.final_columns` and `Analysis.findings`, once.

The driver adds Wald intervals, adjusted p-values and who is favoured, and blanks the rows that
were not administered or have no anchor item outside them. To give a method a name, add it to
``methods.registry.NAMES`` and import it in ``eirm.methods``.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from eirm.arrays import Bools, Floats, Ints
from eirm.differential.grades import B
from eirm.differential.study import Study
from eirm.display import Section
from eirm.immutable import protect_fields

OK = "ok"
#: An array of text, with None where there is none.
Texts: TypeAlias = NDArray[np.object_]


@protect_fields
@dataclass(frozen=True, eq=False)
class Studied:
    """What is tested. An item is a bundle of one.

    Attributes
    ----------
    kind
        ``"item"`` or ``"bundle"``.
    names : (studied,)
    members : (studied, items)
        The items of each. Bundles may overlap; each is compared with the anchor items outside it.
    absent : (items,)
        The items that no focal group shares with the reference, which no comparison holds.
        The driver marks them.
    """

    kind: Literal["item", "bundle"]
    names: pd.Index
    members: Bools
    absent: Bools = field(default_factory=lambda: np.zeros(1, dtype=bool))

    @classmethod
    def every_item(cls, items: pd.Index) -> Self:
        """Study each item by itself, in test order."""
        # Windows on one vector make an identity matrix whose memory is linear in a bank's size.
        spike = np.arange(2 * len(items) - 1) == len(items) - 1
        return cls("item", items, sliding_window_view(spike, len(items))[::-1])

    def count(self, items: Bools | Ints) -> Ints:
        """Count the marked `items` (..., items) in each, or add up their points: (..., studied)."""
        if self.kind == "item" and len(self.names) == items.shape[-1]:
            return items.astype(int)
        return (items @ self.members.T.astype(np.float32)).astype(int)


class JointTests(NamedTuple):
    """Tests that no focal group differs from the reference, each (studied,)."""

    statistic: Floats
    df: Floats
    pvalue: Floats


@protect_fields
@dataclass(frozen=True, eq=False)
class Statistics:
    """A method's answer. Each array is (focal groups, studied), or broadcasts to that.

    Attributes
    ----------
    estimate
        Positive favours the focal group. NaN where there is none; it may be infinite.
    se, statistic, df, pvalue
        NaN where there is none. `statistic` is a chi-square.
    grade
        ``grades.A``, ``B``, ``C`` or ``UNGRADED``, from a rule in `grades`.
    status
        `OK`, or the reason why a number is missing.
    columns
        Further columns of the table, under their published names and signs.
    interval
        Lower and upper limits; where NaN or not given, the driver uses the Wald interval.
    joint
        Makes the tests that the result shows as ``joint``, when they are asked for.
    """

    estimate: Floats
    se: Floats
    statistic: Floats
    df: Floats | float
    pvalue: Floats
    grade: Ints
    status: Texts = field(default_factory=lambda: np.array(OK, dtype=object))
    columns: Mapping[str, Floats | Texts] = field(default_factory=dict)
    interval: tuple[Floats, Floats] | None = None
    joint: Callable[[], JointTests] | None = None


@dataclass(frozen=True)
class NoModel:
    """Stands in `Findings.model` for a model that could not be fitted, and says why."""

    reason: str


@dataclass(frozen=True, eq=False)
class Findings:
    """What a method has to say beyond its rows. All of it must be picklable.

    Attributes
    ----------
    notes
        Sentences printed under the method's table.
    doubts
        Reasons to distrust the anchor; each is printed and given as a warning.
    sections
        Makes what the summary prints before the method's table.
    model
        What the result's members such as ``omnibus`` read: the explanatory method's
        ``ExplanatoryModel``, or `NoModel`.
    """

    notes: tuple[str, ...] = ()
    doubts: tuple[str, ...] = ()
    sections: Callable[[], Iterable[Section]] = tuple
    model: object = None


class Analysis(ABC):
    """A method prepared on one study.

    An anchor is a mask (focal groups, items): each focal group has its own, since an item that is
    biased against one group can still anchor another. It holds only items that both groups met, so
    a row can be empty. Under a `Study.matching_score` every row is.
    """

    #: Purification keeps at least this many items, those with the smallest statistics.
    fewest_anchor_items: int = 2

    @abstractmethod
    def statistics(self, studied: Studied, anchor: Bools) -> Statistics:
        """Estimate, test and grade each studied item or bundle against `anchor`."""

    def starting_anchor(self, candidates: Bools) -> Bools:
        """Choose where ``anchor="auto"`` starts, among `candidates` (focal groups, items)."""
        return candidates

    def suspects(self, statistics: Statistics) -> Bools:
        """Mark the items that the next stage leaves out of the anchor, (focal groups, items)."""
        return statistics.grade >= B

    def final_columns(self, studied: Studied, anchor: Bools) -> Mapping[str, Floats]:
        """Give the columns of the table that the search for an anchor does not need."""
        return {}

    def findings(self, studied: Studied, anchor: Bools, statistics: Statistics) -> Findings:
        """Report on the final anchor and statistics; those flagged have ``grade >= B``."""
        return Findings()


class Method(ABC):
    """Base of the options objects in `eirm.methods`; each is a frozen dataclass.

    Attributes
    ----------
    name
        As in ``method=`` and in the table.
    title
        The heading in a summary.
    unit
        What `Statistics.estimate` is measured in, for headings and axes.
    supports
        Which of ``"bundles"``, ``"person_weights"``, ``"cluster"``, ``"replicates"``,
        ``"covariates"``, ``"matching_score"``, ``"along"`` and ``"pooled"`` the method takes. The
        driver refuses the others by name.
        With ``"pooled"``, `prepare` may get a study that is `Study.pooled`.
    stages
        The most stages of ``anchor="auto"`` unless the user says otherwise: 1 keeps the starting
        anchor and 2 purifies once. Purification ends sooner if the anchor stops changing.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    unit: ClassVar[str] = "logits"
    supports: ClassVar[frozenset[str]] = frozenset()
    stages: ClassVar[int] = 2

    @abstractmethod
    def prepare(self, study: Study) -> Analysis:
        """Do the work that does not depend on the anchor.

        :meta private:
        """


def first_reason(reasons: Mapping[str, Bools | np.bool_]) -> Texts:
    """Make `Statistics.status`: the first reason that applies to each row, or `OK`.

    >>> first_reason({"too few": np.array([True, False]), "no spread": np.array([True, False])})
    array(['too few', 'ok'], dtype=object)
    """
    status = np.full(np.broadcast_shapes(*map(np.shape, reasons.values())), OK, dtype=object)
    for reason, applies in reversed(list(reasons.items())):
        status[np.broadcast_to(applies, status.shape)] = reason
    return status
