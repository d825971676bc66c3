"""Delimited text files."""

import csv
import io
import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from eirm.errors import DataError, OptionError, ignore_library_warnings
from eirm.responses.files.column_types import are_initials, are_sections
from eirm.responses.files.header import column_names, find_header, with_header
from eirm.responses.files.table import Request, Table

_SAMPLE_ROWS = 200
# Cells that pandas would misread as numbers: codes such as 007, and 1.234 for a thousand.
_CODE, _GROUPED = r"0\d+|\d{16,}", r"|-?[1-9]\d{0,2}\.\d{3}"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_text(path: Path, encoding: str | None) -> str:
    """Return a file's text, with one kind of line end."""
    from charset_normalizer import from_path

    encodings = [encoding] if encoding else _ENCODINGS
    # The threshold is for prose: a table of answers is not to be rejected as noise.
    found = from_path(path, cp_isolation=encodings, threshold=100.0).best()
    if found is None:
        raise DataError(f"It is not text in {' or '.join(encodings)}. Name its encoding=.")
    # Scanner software still pads with NUL and ends its files with Ctrl-Z.
    content = str(found).replace("\0", " ").rstrip("\x1a")
    return io.IncrementalNewlineDecoder(None, translate=True).decode(content, final=True)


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

    # A bar is a separator only on most lines: in a key it joins answers, as in A|C.
    lines = sum(map(bool, islice(_rows(content, "|"), 50)))
    best = max("\t;,|" if 2 * rank("|")[0] >= lines else "\t;,", key=rank)
    named = request.matches(next(_rows(content, best), []))
    return " " if 2 * rank(best)[0] < rank(" ")[0] and not named else best


def _cell_types(sample: list[list[str]], names: list[str], request: Request) -> dict[str, Any]:
    """Tell pandas which columns to leave as text, and where NA is missing."""
    delicate = re.compile(
        _CODE + (_GROUPED if request.decimal == "," or request.separator == ";" else "")
    )
    dtype, missing = {}, {}
    for at, name in enumerate(names):
        cells = {row[at].strip() for row in sample if at < len(row)}
        if request.is_text(name) or any(map(delicate.fullmatch, cells)) or are_sections(cells):
            dtype[name] = str
        missing[name] = [""] if "NA" in request.codes or are_initials(cells) else ["", "NA"]
    return {"dtype": dtype, "na_values": missing, "keep_default_na": False}


def _is_plain(path: Path, content: bytes) -> bool:
    """Tell whether a file holds `content`, but for a byte order mark and Windows line ends."""
    with path.open("rb") as file:
        at = 0 if file.read(3) == BOM_UTF8 else file.seek(0)
        # In pieces that end with a line, so that a long file is not held twice.
        while piece := (file.read(250_000) + file.readline()):
            piece = piece.replace(b"\r\n", b"\n") if b"\r" in piece else piece
            if not content.startswith(piece, at):
                return False
            at += len(piece)
    return at == len(content)


def read_delimited(path: Path, request: Request) -> Table:
    """Read a CSV or TSV file."""
    content = read_text(path, request.encoding).encode()
    separator = _separator(content, request)
    sample = list(islice(_rows(content, separator), (request.skip or 0) + _SAMPLE_ROWS))
    top = find_header(sample, request)
    if top >= len(sample) or not any(map(any, sample)):
        raise DataError("It holds no table.")
    request = replace(with_header(sample[top], request), separator=separator)
    first, header = top + bool(request.header), sample[top]
    names = column_names(header, max(map(len, sample[top:])), request)
    # Spaces that open a field are padding only if the header has them too: in an answer string
    # they are omitted answers.
    spaced = separator == " " or header != next(islice(_rows(content, separator, False), top, None))
    # Given a path, pandas parses on several cores; it gets one if the file needed no mending.
    plain = _is_plain(path, content)
    # Text far down a column of numbers is settled later, cell by cell.
    with ignore_library_warnings(pd.errors.DtypeWarning):
        frame = pd.read_csv(
            path if plain else io.BytesIO(content),
            sep=separator,
            header=None,
            names=names,
            skiprows=first,
            skip_blank_lines=False,
            skipinitialspace=spaced,
            compression=None,
            **_cell_types(sample[first:], names, request),
        )
    if not isinstance(frame.index, pd.RangeIndex):
        raise DataError(f"Row {first + 1} has more fields than the header. Check its separators.")
    frame.index = pd.RangeIndex(first + 1, first + 1 + len(frame))
    table = Table(frame, separator)
    table.trim(top)
    _check_widths(content, separator, header, len(frame) + first, table.frame.index)
    return table


def _check_widths(
    content: bytes, separator: str, header: list[str], n_lines: int, rows: pd.Index
) -> None:
    """Refuse a row with a field too few or too many, which would shift its answers."""
    # A long file is read a second time only if its separators do not add up.
    pieces = np.array_split(np.frombuffer(content, np.uint8), 1 + len(content) // 250_000)
    separators = sum(np.count_nonzero(piece == separator.encode()[0]) for piece in pieces)
    if n_lines > 10_000 and separators == n_lines * (len(header) - 1):
        return
    named = max((at + 1 for at, name in enumerate(header) if name.strip()), default=0)
    for number, row in enumerate(_rows(content, separator), start=1):
        if (len(row) < named or any(map(str.strip, row[len(header) :]))) and number in rows:
            raise DataError(
                f"Row {number} has {len(row)} fields and the header has {len(header)}: it starts "
                f"{separator.join(row)[:40]!r}. Mend or remove that row."
            )
