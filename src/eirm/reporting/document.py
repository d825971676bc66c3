"""`report`, and what it returns."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from eirm.display import Section, Summarized, Summary
from eirm.errors import OptionError, explaining_lack_of_memory
from eirm.reporting.wording import QUESTIONNAIRE, TEST, joined
from eirm.responses import Replicates, Responses
from eirm.responses.sampling import SamplingColumns
from eirm.writing import Destination, check_page_path, write_whole

if TYPE_CHECKING:
    from eirm.differential.driver import Methods


@dataclass(frozen=True, eq=False, repr=False)
class Report(Summarized):
    """A fairness report. It prints as its verdict, and holds nothing that the page does not show.

    Attributes
    ----------
    title
        The page's heading.
    headline
        The verdict in a sentence.
    findings
        Whom the flagged items and bundles favour, and what could not be judged.
    cautions
        Reasons to read with care.
    html
        The whole page.
    tables
        By name, for `export`, with the same cells hidden as on the page.
    flagged
        The items that need review, the largest difference first.
    flagged_bundles
        The same for bundles.

    Examples
    --------
    >>> import eirm
    >>> exam = eirm.simulate(1000, 8, dif={"item3": -1.5}, seed=1)
    >>> screened = eirm.report(exam, "group", reference="reference")
    >>> screened.flagged
    ['item3']
    """

    title: str
    headline: str
    findings: list[str]
    cautions: list[str]
    flagged: list[str]
    flagged_bundles: list[str]
    tables: dict[str, pd.DataFrame]
    html: str

    def save(self, path: Destination) -> None:
        """Write the page to a file whose name ends in ``.html``, whole or not at all.

        Parameters
        ----------
        path
            Where to write. An older file of that name is replaced.

        Examples
        --------
        >>> import eirm
        >>> exam = eirm.simulate(1000, 8, dif={"item3": -1.5}, seed=1)
        >>> screened = eirm.report(exam, "group", reference="reference")
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     screened.save(f"{folder}/report.html")
        """
        write_whole(check_page_path(path), self.html.encode(errors="replace"))

    def summary(self) -> Summary:
        """Lay out the verdict for printing.

        Returns
        -------
        Summary

        Examples
        --------
        >>> import eirm
        >>> exam = eirm.simulate(1000, 8, dif={"item3": -1.5}, seed=1)
        >>> screened = eirm.report(exam, "group", reference="reference")
        >>> screened.summary().title
        'Test fairness by group'
        """
        sections = [Section(lines=(self.headline, *self.findings))]
        sections += [Section("Read with care", tuple(self.cautions))] if self.cautions else []
        return Summary(self.title, tuple(sections))


@explaining_lack_of_memory()
def report(
    responses: Responses,
    group: str | Sequence[str],
    *,
    reference: Hashable,
    path: Destination | None = None,
    focal: Hashable | Iterable[Hashable] | None = None,
    labels: Mapping[Hashable, str] | None = None,
    method: "Methods | None" = None,
    bundles: str | Mapping[str, Iterable[str]] | None = None,
    anchor: str | Iterable[str] = "auto",
    person_weights: str | None = None,
    cluster: str | None = None,
    replicates: Replicates | None = None,
    cut: float | None = None,
    title: str | None = None,
    questionnaire: bool | None = None,
    min_cell: int = 10,
    inputs: Mapping[str, Destination] | None = None,
    progress: Callable[[str], object] | None = None,
) -> Report:
    """Screen a test for DIF and DBF, and write it up for a committee as one HTML file.

    Parameters
    ----------
    responses
        The scored responses, with each person's group.
    group
        A person property, or several to cross.
    reference
        The group that the others are compared with, as it stands in the data.
    path
        Where to save the page; without it, nothing is written.
    focal
        One group, a list or ``"all"``, as in `eirm.dif`; by default all the others.
    labels
        Names for the groups, as in ``{0: "boys", 1: "girls"}``.
    method
        Your own rule: one or more methods, as in `dif`. The first one's grades are the flags, and
        the others are shown beside it. By default the explanatory model decides, with the false
        discovery rate held at 5% over items and groups, beside SIBTEST and Mantel-Haenszel.
    bundles
        An item property, or a mapping from names to items. Without it, only items are tested.
    anchor
        The items taken to be fair, as in `dif`. All the methods use the same ones.
    person_weights
        The person property that holds sampling weights.
    cluster
        The person property, such as the school, by which errors are clustered.
    replicates
        A survey's replicate weights, from which the errors then come.
    cut
        The pass mark, in points or as a share below 1, to show pass rates.
    title
        The page's heading.
    questionnaire
        Whether to say that respondents "agree more", and not that candidates "did better". By
        default, if the items share one scale of three answers or more and there is no `cut`.
    min_cell
        No figure rests on fewer candidates, and no smaller count is shown.
    inputs
        The files that the data came from, by role, as in ``{"responses": "exam.csv"}``. The page
        gives their hashes, and not their names.
    progress
        Called with the name of each step as it starts; `print` will do.

    Returns
    -------
    Report
        The verdict, the page and its tables.

    Examples
    --------
    >>> import eirm
    >>> exam = eirm.simulate(3000, 15, groups={"M": 0.5, "F": 0.5}, dif={"item07": -1}, seed=1)
    >>> print(eirm.report(exam, "group", reference="M").findings[0])
    1 item favours M over F. Large: item07.
    """
    # Imported here so that `export`, and the commands that use it, load no estimator.
    from eirm.differential.methods.registry import read_methods
    from eirm.differential.overall import overall_methods
    from eirm.differential.study import build_study
    from eirm.reporting import analysis, page, privacy, settings, tables, verdict

    if path is not None:
        check_page_path(path)
    progress = progress or (lambda step: None)
    hashes = settings.file_hashes(inputs or {})
    sampling = SamplingColumns(person_weights, cluster, replicates)
    study = build_study(
        responses, group, reference, focal, person_weights=person_weights, replicates=replicates
    )
    if study.pooled:
        raise OptionError("A report needs a named reference group. Use eirm.dif to pool groups.")
    names = privacy.read_labels(labels, responses.groups(study.group_by).categories)
    sample = privacy.protect(responses, study, sampling.cluster, names, min_cell)
    if questionnaire is None:
        questionnaire = cut is None and _is_rating_scale(responses)
    options = analysis.ReportOptions(
        methods=read_methods(overall_methods() if method is None else method),
        own_rule=method is not None,
        bundles=None if bundles is None else responses.bundles(bundles),
        anchor=anchor if isinstance(anchor, str) else list(anchor),
        cut=cut,
        words=QUESTIONNAIRE if questionnaire else TEST,
    )
    results = analysis.analyse(sample, options, progress)

    progress("Writing the page")
    conclusion = verdict.sum_up(results)
    named = {
        "Bundles": bundles if isinstance(bundles, str) else joined(bundles or ["none"], most=None),
        "Sampling weights": person_weights,
        "Clusters": cluster,
        "Replicate weights": None if replicates is None else str(replicates),
    }
    shown = tables.report_tables(results, conclusion.flags)
    shown["settings"] = settings.settings_table(results, responses, named, hashes)
    title = title or f"{options.words.instrument.capitalize()} fairness by {joined(study.group_by)}"
    document = Report(
        title=title,
        headline=conclusion.headline,
        findings=conclusion.directions + conclusion.remarks,
        cautions=conclusion.cautions,
        flagged=results.items.names,
        flagged_bundles=[name for panel in results.panels[1:] for name in panel.names],
        tables=shown,
        html=page.render(results, responses, title, conclusion, shown),
    )
    if path is not None:
        document.save(path)
    return document


def _is_rating_scale(responses: Responses) -> bool:
    """Tell whether every item has three answers or more, and most of them equally many."""
    # Not all: an item's highest answer may have gone unused.
    highest = responses.max_scores
    return bool(highest.min() > 1 and (highest == highest.max()).mean() > 0.75)
