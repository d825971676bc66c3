"""Fixed-width text files, as scanners write them."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from eirm.errors import DataError, OptionError, listing
from eirm.responses.files.delimited import read_text
from eirm.responses.files.table import Request, Table


def _fields(layout: str | Mapping[str, Any]) -> dict[str, slice]:
    """Read "id:1-8, answers:10-49", or a mapping of names to "1-8" or (1, 8)."""
    if isinstance(layout, str):
        pairs = [re.split("[:=]", part, maxsplit=1) for part in layout.split(",")]
        layout = {pair[0].strip(): pair[-1] for pair in pairs}
    fields = {}
    for name, span in layout.items():
        written = "-".join(map(str, span)) if isinstance(span, tuple | list) else str(span)
        ends = re.fullmatch(r"\s*(\d{1,6})\s*(?:-\s*(\d{1,6})\s*)?", written)
        if not ends or not 1 <= int(ends[1]) <= int(ends[2] or ends[1]):
            raise OptionError(
                f"Cannot read the columns of {name!r} in layout=. Count them from 1, both ends "
                "included, as in 'id:1-8, gender:10, answers:12-51'."
            )
        fields[name] = slice(int(ends[1]) - 1, int(ends[2] or ends[1]))
    return fields


def _check_gaps(lines: list[str], fields: dict[str, slice], skip: int) -> None:
    """Refuse a line that has shifted into the space that most lines leave after a field."""
    end = max(span.stop for span in fields.values())
    for name, span in fields.items():
        if span.stop == end or any(f.start <= span.stop < f.stop for f in fields.values()):
            continue
        used = [at for at, line in enumerate(lines) if line[span.stop : span.stop + 1].strip()]
        if 0 < 2 * len(used) <= sum(map(bool, lines)):
            raise DataError(
                f"Rows {listing(skip + 1 + at for at in used)} have a character in column "
                f"{span.stop + 1}, just after {name!r}, and the others have none. Mend them if "
                "shifted, pass skip= for a title, or add that column to layout=."
            )


def read_fixed(path: Path, request: Request) -> Table:
    """Read a fixed-width file. The last field takes the rest of its line, so none is cut off."""
    fields = _fields(request.layout or "")
    last = max(fields, key=lambda name: fields[name].stop)
    skip = request.skip or 0
    lines = read_text(path, request.encoding).removesuffix("\n").split("\n")[skip:]
    _check_gaps(lines, fields, skip)
    columns = {name: [line[span] for line in lines] for name, span in fields.items()}
    end = fields[last].stop
    columns[last] = [
        cell + line[end:].rstrip() for cell, line in zip(columns[last], lines, strict=True)
    ]
    frame = pd.DataFrame(columns, index=pd.RangeIndex(skip + 1, skip + 1 + len(lines)), dtype=str)
    table = Table(frame)
    table.trim(skip)
    return table
