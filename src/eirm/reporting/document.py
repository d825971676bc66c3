"""`report`, and what it returns."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from eirm.display import Section, Summarized, Summary
from eirm.reporting.files import Destination, check_page_path, write_whole
from eirm.responses import Responses


@dataclass(frozen=True, eq=False, repr=False)
class Report(Summarized):
    """A fairness report. It prints as its verdict, and holds nothing that the page does not show.

    Attributes
    ----------
    html
        The whole page.
    tables
        By name, for `export`, with the same cells hidden as on the page.
    flagged
        The items that need review, those with a large difference first.
    """

    title: str
    headline: str
    findings: list[str]
    cautions: list[str]
    flagged: list[str]
    tables: dict[str, pd.DataFrame]
    html: str

    def save(self, path: Destination) -> None:
        """Write the page to a file whose name ends in ``.html``, whole or not at all."""
        write_whole(check_page_path(path), self.html.encode(errors="replace"))

    def summary(self) -> Summary:
        """Return the verdict."""
        sections = [Section(lines=(self.headline, *self.findings))]
        sections += [Section("Read with care", tuple(self.cautions))] if self.cautions else []
        return Summary(self.title, tuple(sections))


def report(
    responses: Responses,
    group: str | Sequence[str],
    *,
    reference: Hashable,
    path: Destination | None = None,
    focal: Any = None,
    bundles: str | Mapping[Any, Iterable[str]] | None = None,
    anchor: str | Iterable[str] = "auto",
    person_weights: str | None = None,
    cluster: str | None = None,
    cut: float | None = None,
    title: str | None = None,
    min_cell: int = 10,
    inputs: Mapping[str, Destination] | None = None,
    progress: Callable[[str], object] | None = None,
) -> Report:
    """Screen a test for DIF and DBF, and write it up for a committee as one HTML file.

    Parameters
    ----------
    responses, group, reference, focal, anchor, person_weights, cluster
        As in `dif`.
    path
        Where to save the page; without it, nothing is written.
    bundles
        As in `dbf`. Without them, only single items are tested.
    cut
        The pass mark, in points or as a share below 1, to show pass rates.
    title
        The page's heading.
    min_cell
        No figure rests on fewer candidates, and no smaller count is shown.
    inputs
        The files that the data came from, by role, as in ``{"responses": "exam.csv"}``. The page
        gives their hashes, and not their names.
    progress
        Called with the name of each step as it starts; `print` will do.

    Examples
    --------
    >>> import eirm
    >>> exam = eirm.simulate(3000, 15, groups={"M": 0.5, "F": 0.5}, dif={"item07": -1}, seed=1)
    >>> print(eirm.report(exam, "group", reference="M").findings[0])
    1 item favours M over F. Large: item07.
    """
    # Imported here so that `export`, and the commands that use it, load no estimator or plot.
    from eirm.reporting import analysis, page, privacy, settings, tables, verdict, wording

    if path is not None:
        check_page_path(path)
    progress = progress or (lambda step: None)
    hashes = settings.file_hashes(inputs or {})
    design = {"person_weights": person_weights, "cluster": cluster}
    sample = privacy.protect(responses, group, reference, focal, min_cell=min_cell, **design)
    members = None if bundles is None else responses.bundles(bundles)
    anchor = anchor if isinstance(anchor, str) else list(anchor)
    found = analysis.analyse(sample, members, anchor, cut, progress)
    shown = tables.report_tables(found)
    shown["settings"] = settings.settings_table(
        found, responses, design | {"bundles": bundles}, hashes
    )
    title = title or f"Test fairness by {wording.joined(sample.group_by)}"
    summed_up = verdict.verdict(found)
    html = page.render(found, responses, title, summed_up, shown, progress)
    made = Report(title, *summed_up, found.items.names, shown, html)
    if path is not None:
        made.save(path)
    return made
