"""Delimited and fixed-width text files."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from eirm.errors import DataError, OptionError, warn
from eirm.responses.files.table import Request, Table, column_names, find_header

_SAMPLE_ROWS = 200
# Cells that pandas would misread as numbers: codes such as 007, and 1.234 for a thousand.
_CODE, _GROUPED = r"0\d+|\d{16,}", r"|-?[1-9]\d{0,2}\.\d{3}"


def _decode(path: Path, encoding: str | None) -> tuple[bytes, list[str]]:
    """Return a file as UTF-8 with one kind of line end, and a note if its encoding was assumed."""
    from charset_normalizer import from_bytes

    encodings = [encoding] if encoding else ["utf_8", "utf_16", "cp1252"]
    found = from_bytes(path.read_bytes(), cp_isolation=encodings, threshold=100.0).best()
    if found is None:
        raise DataError(f"It is not text in {' or '.join(encodings)}. Name its encoding=.")
    notes = []
    if found.encoding == "cp1252" and not encoding:
        notes.append(f"{path.name} was read as Windows-1252. If labels look wrong, pass encoding=.")
        warn(notes[0])
    # Scanner software still pads with NUL and ends its files with Ctrl-Z.
    content = str(found).encode().replace(b"\0", b" ").rstrip(b"\x1a")
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return content, notes


def _rows(content: bytes, separator: str, spaced: bool = True) -> Iterator[list[str]]:
    lines = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8")
    return csv.reader(lines, delimiter=separator, skipinitialspace=spaced)


def _separator(content: bytes, request: Request) -> str:
    """Return the separator that splits the most lines into equally many fields."""
    if request.separator is not None:
        separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(request.separator)
        if separator is None and len(request.separator) != 1:
            raise OptionError("separator= takes one character, 'tab' or 'space'.")
        return separator or request.separator

    def rank(separator: str) -> tuple[int, int]:
        widths = Counter(len(row) for row in islice(_rows(content, separator), 50) if len(row) > 1)
        width, count = max(widths.items(), key=lambda pair: pair[::-1], default=(0, 0))
        return count, width

    best = max("\t;,|", key=rank)
    named = request.matches(next(_rows(content, best), []))
    return " " if 2 * rank(best)[0] < rank(" ")[0] and not named else best


def read_delimited(path: Path, request: Request) -> Table:
    """Read a CSV or TSV file."""
    content, notes = _decode(path, request.encoding)
    separator = _separator(content, request)
    sample = list(islice(_rows(content, separator), (request.skip or 0) + _SAMPLE_ROWS))
    top = find_header(sample, request)
    if top >= len(sample) or not any(map(any, sample)):
        raise DataError("It holds no table.")
    first, header = top + request.header, sample[top]
    names = column_names(header, max(map(len, sample[top:])), request)
    # Spaces that open a field are padding only if the header has them too: in an answer string
    # they are omitted answers.
    spaced = separator == " " or header != next(islice(_rows(content, separator, False), top, None))
    delicate = re.compile(_CODE + (_GROUPED if request.decimal == "," or separator == ";" else ""))
    kept = {
        at
        for row in sample[first:]
        for at, cell in enumerate(row)
        if delicate.fullmatch(cell.strip())
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        frame = pd.read_csv(
            io.BytesIO(content),
            sep=separator,
            header=None,
            names=names,
            skiprows=first,
            dtype={
                name: str for at, name in enumerate(names) if at in kept or request.is_text(name)
            },
            na_values=[code for code in ("", "NA") if not code or code not in request.codes],
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=spaced,
        )
    if not isinstance(frame.index, pd.RangeIndex):
        raise DataError(f"Row {first + 1} has more fields than the header. Check its separators.")
    frame.index = pd.RangeIndex(first + 1, first + 1 + len(frame))
    table = Table(frame, separator, notes=notes)
    table.left_out += [("rows", top, "above the header")] if top else []
    table.trim()
    _check_widths(content, separator, header, len(frame) + first, table.frame.index)
    return table


def _check_widths(
    content: bytes, separator: str, header: list[str], n_lines: int, rows: pd.Index
) -> None:
    """Refuse a row with a field too few or too many, which would shift its answers."""
    # A long file is read a second time only if its separators do not add up.
    if n_lines > 10_000 and content.count(separator.encode()) == n_lines * (len(header) - 1):
        return
    named = max((at + 1 for at, name in enumerate(header) if name.strip()), default=0)
    for number, row in enumerate(_rows(content, separator), start=1):
        if (len(row) < named or any(map(str.strip, row[len(header) :]))) and number in rows:
            raise DataError(
                f"Row {number} has {len(row)} fields and the header has {len(header)}: it starts "
                f"{separator.join(row)[:40]!r}. Mend or remove that row."
            )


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


def read_fixed(path: Path, request: Request) -> Table:
    """Read a fixed-width file. The last field takes the rest of its line, so none is cut off."""
    fields = _fields(request.layout or "")
    last = max(fields, key=lambda name: fields[name].stop)
    content, notes = _decode(path, request.encoding)
    skip = request.skip or 0
    lines = content.decode().removesuffix("\n").split("\n")[skip:]
    columns = {name: [line[span] for line in lines] for name, span in fields.items()}
    end = fields[last].stop
    columns[last] = [
        cell + line[end:].rstrip() for cell, line in zip(columns[last], lines, strict=True)
    ]
    frame = pd.DataFrame(columns, index=pd.RangeIndex(skip + 1, skip + 1 + len(lines)), dtype=str)
    table = Table(frame, notes=notes)
    table.left_out += [("rows", skip, "skipped")] if skip else []
    table.trim()
    return table
