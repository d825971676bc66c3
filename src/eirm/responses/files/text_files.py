"""Delimited and fixed-width text files."""

import csv
import io
import re
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice, zip_longest
from pathlib import Path

import pandas as pd

from eirm.errors import DataError, EirmError, OptionError, ignore_library_warnings, listing
from eirm.responses.files.header import HEADER_ROWS, Header, find_header
from eirm.responses.files.table import FileOptions, FileTable, unpacked
from eirm.responses.labels import is_id_name

# No detector tells more code pages apart in a file that is mostly digits.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252", "cp1251")
_BEYOND_ASCII = re.compile(rb"[\x80-\xff][\x80-\xffA-Za-z]*")
# A sign, or the second letter of an abbreviation, says nothing of a code page by itself.
_TELLING = re.compile(rb"[\xb9\xc0-\xff](?:[\x80-\xffA-Za-z]|(?<!\b[A-Z].))")
# pandas parses text several times faster as an Arrow type than as its own, which wraps the same.
_TEXT = pd.Series(dtype=str).dtype
_PARSED_TEXT = "large_string[pyarrow]" if getattr(_TEXT, "storage", "") == "pyarrow" else _TEXT
# A decimal number that is neither a section such as 1.10 nor a thousand written as 1.000.
_QUANTITY = re.compile(r"\s*-?(0\.\d+|[1-9]\d*\.(0\d?|\d{4,}))\s*")


def _read_text(path: Path, encoding: str | None) -> tuple[bytes, bool, list[str]]:
    """Return a file as UTF-8, whether it was stored so, and a note on a guessed code page."""
    import chardet  # slow to load, and only text files need it

    stored = path.read_bytes()
    # Scanner software still ends its files with Ctrl-Z.
    raw, notes = unpacked(stored).removesuffix(b"\x1a"), []
    only_ascii = raw.isascii()
    if encoding is None:
        # Digits and commas say nothing of a code page, and would outvote the few words that do.
        accented = () if only_ascii or not _TELLING.search(raw) else _BEYOND_ASCII.finditer(raw)
        words = (raw[max(w.start() - 1, 0) : w.end()] + b" " for w in islice(accented, 1000))
        sample = raw[:1000] if only_ascii or 0 in raw[:1000] else b"".join(words)
        guess = chardet.detect(
            sample, include_encodings=_ENCODINGS, empty_input_encoding="cp1252", compat_names=False
        )
        if (encoding := guess["encoding"]) is None:
            raise DataError(
                f"It is {guess['mime_type']}, not text. Unpack it or save it as CSV; if it is "
                "text after all, name its encoding=."
            )
        if encoding.startswith("cp") and not only_ascii:
            notes.append(f"Read {path.name} as {encoding}. If labels look wrong, pass encoding=.")
    try:
        same = only_ascii and "a".encode(encoding) == b"a"  # which spares a long file two copies
        content = raw if same else raw.decode(encoding).removeprefix("\ufeff").encode()
    except (UnicodeError, LookupError) as error:
        raise DataError(f"It is not text in {encoding} ({error}). Name its encoding=.") from None
    content = content.replace(b"\0", b" ") if b"\0" in content else content
    if b"\r" in content and content.count(b"\r") != content.count(b"\r\n"):
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return content, content == stored.removeprefix(BOM_UTF8), notes


def _rows(content: bytes, options: FileOptions, spaced: bool = True) -> Iterator[list[str]]:
    lines = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8")
    quote = '"' if options.quote is None else options.quote or None
    separator = options.separator or ","
    return csv.reader(lines, delimiter=separator, quotechar=quote, skipinitialspace=spaced)


def _separator(content: bytes, options: FileOptions) -> str:
    """Return the separator that splits the most lines into equally many fields."""
    if (stated := options.separator) is not None:
        if len(stated := {"tab": "\t", "\\t": "\t", "space": " "}.get(stated, stated)) != 1:
            raise OptionError("separator= takes one character, 'tab' or 'space'.")
        return stated
    rows = {s: list(islice(_rows(content, replace(options, separator=s)), 50)) for s in "\t;,| "}

    def rank(separator: str) -> tuple[int, int]:
        widths = Counter(len(row) for row in rows[separator] if len(row) > 1)
        return max(((count, width) for width, count in widths.items()), default=(0, 0))

    # A bar is a separator only on most lines: in a key it joins answers, as in A|C.
    best = max("\t;,|" if 2 * rank("|")[0] >= sum(map(bool, rows["|"])) else "\t;,", key=rank)
    named = any(map(options.matches, rows[best][:1]))
    return " " if 2 * rank(best)[0] < rank(" ")[0] and not named else best


def read_delimited(path: Path, options: FileOptions) -> FileTable:
    """Read a CSV or TSV file."""
    content, unchanged, notes = _read_text(path, options.encoding)
    options = replace(options, separator=_separator(content, options))
    sample = list(islice(_rows(content, options), len(options.skipped) + HEADER_ROWS))
    header = find_header(sample, options)
    if not header.cells:
        raise DataError("It holds no table.")
    # Spaces that open a field are padding only if the header has them too: in an answer string
    # they are omitted answers.
    unspaced = next(islice(_rows(content, options, spaced=False), header.top, None))
    spaced = options.separator == " " or header.cells != unspaced
    data = [row for at, row in enumerate(sample) if at >= header.first and at not in header.skipped]
    if _has_row_names(header, data, quoted=content.startswith(b'"')):
        header = replace(header, cells=["", *header.cells])
    names = header.names(max(map(len, [header.cells, *data])), options)
    misfits = _misfit_rows(content, options, header)
    as_text = _text_columns(data, names, options)
    # Text far down a column of numbers is read later, with the column's other values.
    with ignore_library_warnings(pd.errors.DtypeWarning):
        frame = pd.read_csv(
            path if unchanged else io.BytesIO(content),  # a path is parsed on several cores
            sep=options.separator,
            quotechar=options.quote or '"',
            quoting=csv.QUOTE_NONE if options.quote == "" else csv.QUOTE_MINIMAL,
            header=None,
            names=names,
            skiprows=header.first,
            skip_blank_lines=False,
            skipinitialspace=spaced,
            compression=None,
            dtype=dict.fromkeys(as_text, _PARSED_TEXT),
            na_values={name: [""] if name in as_text else ["", "NA"] for name in names},
            keep_default_na=False,
        ).astype(dict.fromkeys(as_text, _TEXT))
    frame.index = pd.RangeIndex(header.first + 1, header.first + 1 + len(frame))
    table = FileTable(frame, options, notes=notes)
    table.trim(header.top, header.skipped)
    for number, row in misfits.items():
        if number in table.frame.index:
            raise DataError(
                f"Row {number} has {len(row)} fields and the header has {len(header.cells)}: it "
                f"starts {str(options.separator).join(row)[:40]!r}. Mend or remove that row."
            )
    return table


def _has_row_names(header: Header, data: list[list[str]], quoted: bool) -> bool:
    """Recognize R's ``write.table``, whose header has no cell above the row names."""
    data = [row for row in data if row]
    if {len(row) for row in data} != {len(header.cells) + 1} or not any(row[-1] for row in data):
        return False
    first, second = ({row[at] for row in data} for at in (0, 1))
    # Otherwise the first column may hold the ids, under a header that lost its last name.
    numbered = all(map(str.isdigit, first))
    ids_follow = len(second) == len(data) or not is_id_name(header.cells[0])
    item_first = re.fullmatch(r"\D+\d+", str(header.cells[0])) and not is_id_name(header.cells[0])
    return len(first) == len(data) and bool(quoted or item_first or (numbered and ids_follow))


def _text_columns(data: list[list[str]], names: list[str], options: FileOptions) -> set[str]:
    """Return the columns in which pandas could make two labels one number, as 1 and 01.

    The first rows only choose the quickest way to parse; `convert_types` decides the type.
    """
    columns = zip(names, zip_longest(*data, fillvalue=""), strict=False)
    numeric = {name for name, cells in columns if any(map(_QUANTITY.fullmatch, set(cells)))}
    with suppress(EirmError):  # raised later, unless a fault in the rows explains it
        numeric.update(options.responses(pd.Index(names)) if options.responses else ())
    return {name for name in names if name not in numeric or options.is_text(name)}


def _misfit_rows(content: bytes, options: FileOptions, header: Header) -> dict[int, list[str]]:
    """Return the rows with a field too few or too many; refuse a quote that swallows rows."""
    separator, width = str(options.separator), len(header.cells)
    # A file is split a second time only if some line has other separators or an open quote.
    mark, quote = separator.encode()[:1], (options.quote or '"').encode()
    skeleton = content.translate(None, bytes(set(range(256)) - set(mark + quote + b"\n")))
    skeleton = skeleton.replace(quote * 2, b"") if quote in skeleton else skeleton
    skeleton += b"" if content.endswith(b"\n") else b"\n"
    body, line = skeleton.split(b"\n", header.top)[-1], mark * (width - 1) + b"\n"
    if body.count(line) * len(line) == len(body):
        return {}
    named = max((at + 1 for at, name in enumerate(header.cells) if str(name).strip()), default=0)
    misfits = {}
    for number, row in enumerate(_rows(content, options), start=1):
        lines = separator.join(row).strip("\n").split("\n")
        whole = [text.count(separator) >= max(named - 1, 1) for text in lines if text]
        if len(whole) > 1 and all(whole) and options.quote is None:
            raise DataError(
                f"A quotation mark in row {number} opens a field that swallows the next "
                f"{len(lines) - 1:,} lines. Pass quote='' if the marks are part of the text, or "
                "quote='\"' if it is one field."
            )
        if len(row) < named or any(map(str.strip, row[width:])):
            misfits[number] = row
    return misfits


def read_fixed_width(path: Path, options: FileOptions) -> FileTable:
    """Read a fixed-width file. The last field takes the rest of its line, so none is cut off."""
    fields = _fields(options.layout or "")
    last = max(fields, key=lambda name: fields[name].stop)
    end, skipped = fields[last].stop, set(options.skipped)
    content, _, notes = _read_text(path, options.encoding)
    lines = [line.decode() for line in content.splitlines()]
    lines = ["" if at in skipped else line for at, line in enumerate(lines)]
    for name, span in fields.items():
        if name == last or any(f.start <= span.stop < f.stop for f in fields.values()):
            continue
        # A line that has shifted fills the space that most lines leave after a field.
        used = [at + 1 for at, line in enumerate(lines) if line[span.stop : span.stop + 1].strip()]
        if 0 < 2 * len(used) <= sum(map(bool, lines)):
            raise DataError(
                f"Rows {listing(used)} have a character in column {span.stop + 1}, just after "
                f"{name!r}, and the others have none. Mend them if shifted, pass skip= for a "
                "title, or add that column to layout=."
            )
    columns = {name: [line[span] for line in lines] for name, span in fields.items()}
    columns[last] = [line[fields[last]] + line[end:].rstrip() for line in lines]
    frame = pd.DataFrame(columns, index=pd.RangeIndex(1, len(lines) + 1), dtype=str)
    table = FileTable(frame, options, notes=notes)
    table.trim(0, skipped)
    return table


def _fields(layout: str | Mapping[str, str | tuple[int, int]]) -> dict[str, slice]:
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
