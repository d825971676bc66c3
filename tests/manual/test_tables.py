"""GitHub splits a table's row at every bar, even inside code, unless the bar is escaped."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
TABLE = re.compile(r"(?:^\|.*\n)+", re.MULTILINE)
BAR = re.compile(r"(?<!\\)\|")


def test_every_row_has_as_many_cells_as_its_header():
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("notebooks/*.md")]
    tables = [
        rows.splitlines() for page in pages for rows in TABLE.findall(page.read_text("utf-8"))
    ]
    assert len(tables) > 20
    for header, *rows in tables:
        assert [row for row in rows if len(BAR.findall(row)) != len(BAR.findall(header))] == []
