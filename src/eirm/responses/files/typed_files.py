"""Files that state their columns' types: SPSS, Stata, SAS, Parquet, Feather and R."""

import io
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from eirm.errors import DataError, ignore_library_warnings
from eirm.responses.files.header import choose_table
from eirm.responses.files.table import FileOptions, FileTable, require, unpacked
from eirm.responses.labels import UNNAMED, number_repeats

STATISTICAL = {
    ".sav": "sav",
    ".zsav": "sav",
    ".dta": "dta",
    ".sas7bdat": "sas7bdat",
    ".xpt": "xport",
}
# R's types that rdata lacks, each with a type that takes the same bytes: a raw vector as a string,
# a package as a namespace, the base namespace and the unbound value as NULL.
_STORED_LIKE = {24: 9, 248: 249, 250: 254, 252: 254}
_BYTE_CODE_NODES = (2, 6, 21, 239, 240, 243, 244)


def _numbered(frame: pd.DataFrame) -> FileTable:
    """Give a typed frame text column names and row numbers; its own row names become a column."""
    if frame.index.names != [None] or frame.index.dtype.kind == "O":
        frame = frame.reset_index(names=[name or f"{UNNAMED}0" for name in frame.index.names])
    frame.columns = number_repeats([str(name) for name in frame.columns])
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    return FileTable(frame, FileOptions(), typed=True)


def read_statistical(path: Path, options: FileOptions) -> FileTable:
    """Read an SPSS, Stata or SAS file, with its value labels and missing codes."""
    kind = STATISTICAL[path.suffix.lower()]
    read = getattr(require("pyreadstat", "spss"), f"read_{kind}")
    own_missing = {} if kind == "xport" else {"user_missing": True}
    frame, meta = read(str(path), encoding=options.encoding, **own_missing)
    table = _numbered(frame)
    table.labels, table.missing = dict(meta.variable_value_labels), dict(meta.missing_user_values)
    for name, ranges in meta.missing_ranges.items():
        values = frame[name].dropna().unique()
        table.missing[name] = [v for v in values if any(r["lo"] <= v <= r["hi"] for r in ranges)]
    return table


def read_arrow(path: Path, options: FileOptions) -> FileTable:
    """Read a Parquet or Feather file."""
    require("pyarrow", "parquet")
    read = pd.read_parquet if path.suffix.lower() in (".parquet", ".pq") else pd.read_feather
    return _numbered(read(path))


def read_r(path: Path, options: FileOptions) -> FileTable:
    """Read a data frame or a matrix from an R file."""
    rdata = require("rdata", "r")
    classes = rdata.conversion.DEFAULT_CLASS_MAP | {
        "haven_labelled": lambda values, attributes: (values, attributes),
        "data.frame": _r_frame,
    }
    # It warns of each class that it does not know, such as a tibble's.
    with ignore_library_warnings(UserWarning, module="rdata"):
        try:
            parsed = _parse_r(unpacked(path.read_bytes()))
        except (ValueError, NotImplementedError, RecursionError) as error:
            raise DataError(
                f"It is damaged, or holds an object that only R reads ({error}). "
                "Save the data frame alone with saveRDS()."
            ) from error
        convert = rdata.conversion.SimpleConverter(
            classes, default_encoding=parsed.extra.encoding
        ).convert
        node, objects = parsed.object, {}
        if node.info.type != rdata.parser.RObjectType.LIST:
            objects[path.stem] = convert(node)
        while node.info.type == rdata.parser.RObjectType.LIST:
            # A workspace also holds models and functions, which need not be readable.
            with suppress(Exception):
                objects[str(convert(node.tag))] = convert(node.value[0])
            node = node.value[1]
    tables = {name: value for name, value in objects.items() if isinstance(value, FileTable)}
    for name, value in objects.items() if options.sheet is not None or not tables else ():
        if getattr(value, "ndim", 0) == 2:
            matrix = value.to_pandas().rename_axis(None) if hasattr(value, "dims") else value
            tables[name] = _numbered(pd.DataFrame(matrix))
    headers = {name: list(table.frame) for name, table in tables.items()}
    return tables[choose_table(headers, options, "object")]


def _parse_r(content: bytes) -> Any:
    """Parse an R file, and get past the parts of fitted models that rdata stops at."""
    from rdata.parser import DEFAULT_ALTREP_MAP, RObjectType, _xdr, parse_data

    class Parser(_xdr.ParserXDR):
        def parse_R_object(
            self, reference_list: Any = None, bytecode_rep_list: Any = None, info_int: Any = None
        ) -> Any:
            if info_int in _BYTE_CODE_NODES:
                return super().parse_R_object(reference_list, bytecode_rep_list, info_int)
            if (kind := self.file.read(4)[3]) in _STORED_LIKE:
                self.file.getbuffer()[self.file.tell() - 1] = _STORED_LIKE[kind]
            self.file.seek(-4, io.SEEK_CUR)
            # An ordinary object, even as a constant in byte code, shares nothing with that code.
            node = super().parse_R_object(reference_list)
            if node.info.type == RObjectType.LIST and node.tag is not None:
                name, value = (node.tag.referenced_object or node.tag).value.value, node.value[0]
                if name == b"labels" and value.info.type == RObjectType.STR:
                    value.info.type = RObjectType.VEC  # rdata drops the names of text, not of lists
            return node

    if not (start := re.match(rb"(RDX\d\n)?X\n", content)):
        return parse_data(content)
    body = memoryview(content)[start.end() :]
    return Parser(body, expand_altrep=True, altrep_constructor_dict=DEFAULT_ALTREP_MAP).parse_all()


def _r_frame(columns: Mapping[str, Any], attributes: Mapping[str, Any]) -> FileTable:
    """Build a data frame whose columns may have haven's labels, or be matrices as from scale()."""
    plain, labelled = {}, {}
    for name, values in columns.items():
        if isinstance(values, tuple):
            values, labelled[name] = values
        if getattr(values, "ndim", 1) == 2:
            for at, column in enumerate(np.ma.asarray(getattr(values, "values", values)).T):
                plain[f"{name}.{at + 1}" if values.shape[1] > 1 else name] = column
        elif not isinstance(values, FileTable):
            plain[name] = getattr(values, "values", values) if hasattr(values, "dims") else values
    table = _numbered(require("rdata", "r").conversion.dataframe_constructor(plain, attributes))
    for name, given in labelled.items():
        values = table.frame[name].dropna().unique()
        low, high = np.asarray(given.get("na_range", (np.inf, np.inf)))
        ranged = [v for v in values if "na_range" in given and low <= v <= high]
        table.missing[name] = [*np.asarray(given.get("na_values", ())).tolist(), *ranged]
        codes = given.get("labels")
        codes = codes.to_series() if hasattr(codes, "dims") else codes
        if hasattr(codes, "items"):
            table.labels[name] = {code: str(label) for label, code in codes.items()}
    return table
