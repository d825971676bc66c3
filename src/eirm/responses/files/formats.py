"""Choosing the reader for a file."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from eirm.errors import DataError, EirmError, OptionError, check_choice
from eirm.responses.files.column_types import plain_frame
from eirm.responses.files.table import FileOptions, FileTable
from eirm.responses.files.text_files import read_delimited, read_fixed_width
from eirm.responses.files.typed_files import STATISTICAL, read_arrow, read_r, read_statistical
from eirm.responses.files.workbooks import read_workbook

_READERS: dict[str, Callable[[Path, FileOptions], FileTable]] = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), read_workbook),
    **dict.fromkeys(STATISTICAL, read_statistical),
    **dict.fromkeys((".parquet", ".pq", ".feather", ".arrow"), read_arrow),
    **dict.fromkeys((".rds", ".rda", ".rdata"), read_r),
}
_UNREAD = re.compile(r"\.(jsonl?|xml|html?|pdf|docx?|rtf|numbers|mat|por|jasp|omv|pkl|npy|zip)")


def read_table(path: str | PathLike[str], *, text: Sequence[str] = (), **how: Any) -> pd.DataFrame:
    """Read a file as a plain DataFrame, the way `read_responses` reads it.

    Parameters
    ----------
    path : str or path
        CSV or TSV, Excel or OpenDocument, SPSS, Stata, SAS, Parquet, Feather or R data, told apart
        by the extension. ``"book.xlsx#Key"`` names a sheet.
    text : list of str
        Columns to keep as text. Those with leading zeros always are.
    **how
        How the file is laid out: any of the other parameters.

    Other Parameters
    ----------------
    sheet : str or int, optional
        The sheet of a workbook (integers count from 0), or the object in an R data file.
    separator : str, optional
        The character between fields, if the file does not make it clear.
    decimal : {".", ","}, optional
        The decimal mark, if the file does not make it clear.
    quote : str, optional
        The quotation mark, or "" if such marks are part of the text.
    encoding : str, optional
        The encoding of a file that is not UTF-8, UTF-16, Windows-1252 or Windows-1251.
    skip : int or list of int, optional
        The number of rows above the header, or the rows to leave out, counted from 0. By default
        titles are recognized and skipped.
    header : bool
        False if there is no header row. The columns are then V1, V2, ...
    layout : str or mapping, optional
        The fields of a fixed-width file, counted from 1, as in ``"id:1-8, answers:10-49"``.

    Returns
    -------
    DataFrame

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "marks.csv")
    ...     _ = path.write_text("Spring exam\\n\\nid;weight\\n007;1,5\\n")
    ...     read_table(path)
        id  weight
    0  007     1.5
    """
    options = FileOptions(text=[text] if isinstance(text, str) else text, **how)
    return plain_frame(load_table(path, options)).reset_index(drop=True)


def load_table(source: str | PathLike[str], options: FileOptions) -> FileTable:
    """Read a file's cells, turning whatever its reader raises into a `DataError`."""
    if not isinstance(source, str | PathLike):
        raise OptionError(
            f"Expected a path, not {type(source).__name__}. For a frame, use Responses.from_wide "
            "or Responses.from_long."
        )
    check_choice("decimal mark", options.decimal, (None, ".", ","))
    check_choice("quotation mark", options.quote, (None, "", '"', "'"))
    if options.skip is not None:
        skip = np.asarray(options.skip)
        if skip.size and (skip.dtype.kind not in "iu" or skip.ndim > 1 or skip.min() < 0):
            raise OptionError("skip= takes the number of rows above the header, or a list of rows.")
        options = replace(options, skip=skip.tolist())
    path = Path(source).expanduser()
    try:
        book, _, sheet = path.name.partition("#")
        if sheet and not path.exists():
            path, options = path.with_name(book), replace(options, sheet=sheet)
        if not path.exists():
            raise DataError("There is no such file.")
        if _UNREAD.fullmatch(suffix := path.suffix.lower()):
            raise DataError(f"A {suffix} file is a format that eirm does not read. Save it as CSV.")
        reader = read_fixed_width if options.layout else _READERS.get(suffix, read_delimited)
        return reader(path, options)
    except DataError as error:
        raise DataError(f"Cannot read {path}. {error}") from None
    except (EirmError, MemoryError, Warning):
        raise
    except Exception as error:  # each library has its own errors for a damaged file
        raise DataError(f"Cannot read {path}: {str(error).strip()}") from error
