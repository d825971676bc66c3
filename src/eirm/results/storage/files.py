"""Write a model's file whole, and read one without trusting it."""

import json
import os
from pathlib import Path

from eirm.errors import DataError, EirmError, OptionError, TooLargeError
from eirm.formula.storage.json_values import DAMAGE, Json
from eirm.numerics.structured import FactoredCovariance
from eirm.results.storage.document import (
    FORMAT,
    FORMAT_VERSION,
    SavedModel,
    read_document,
    write_document,
)
from eirm.results.storage.entries import Entry
from eirm.writing import Destination, check_path, write_whole

SUFFIX = ".json"
#: Enough for the covariance of about 6,500 parameters.
MOST_BYTES = 500_000_000
_BYTES_A_NUMBER = 23
_LINE_WIDTH = 100


def check_model_path(destination: Destination) -> Path:
    """Return where a model's file would go."""
    if not isinstance(destination, str | os.PathLike):
        raise OptionError(f"Give the path of a {SUFFIX} file, not a {type(destination).__name__}.")
    return check_path(destination, (SUFFIX,))


def write_model(saved: SavedModel, path: Path) -> None:
    """Write a model, once it is certain that the file can be read again."""
    size = len(saved.model.covariance)
    content = b""
    is_abridged = isinstance(saved.model.covariance, FactoredCovariance)
    if is_abridged or size * size // 2 * _BYTES_A_NUMBER <= MOST_BYTES:
        document = write_document(saved)
        content = f"{_laid_out(document)}\n".encode(errors="backslashreplace")
    if not 0 < len(content) <= MOST_BYTES:
        raise TooLargeError(
            f"With {size:,} parameters the file would pass the limit of {MOST_BYTES:,} bytes. "
            "Export the table of the items instead, which fixed= also takes."
        )
    try:
        read_document(Entry(document))
    except DataError as error:
        raise DataError(f"This model cannot be saved, as it would not load: {error}") from None
    write_whole(path, content)


def _laid_out(value: Json, indent: str = "") -> str:
    """Give each member and each row of a table a line, and keep short values on one."""
    inner = indent + "  "
    if isinstance(value, dict) and (not indent or len(_on_one_line(value)) > _LINE_WIDTH):
        lines = [f"{inner}{_on_one_line(k)}: {_laid_out(v, inner)}" for k, v in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], dict | list):
        lines = [inner + (_on_one_line(r) if _is_flat(r) else _laid_out(r, inner)) for r in value]
        return "[\n" + ",\n".join(lines) + f"\n{indent}]"
    return _on_one_line(value)


def _is_flat(row: Json) -> bool:
    return not isinstance(row, dict) or not any(isinstance(v, dict | list) for v in row.values())


def _on_one_line(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def is_model_path(source: object) -> bool:
    """Tell whether an argument is the path of a saved model, rather than of a table."""
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == SUFFIX


def read_model(source: Destination) -> SavedModel:
    """Read a model's file. Nothing in it is run, imported or evaluated."""
    content = _content(source)
    foreign = DataError(f"{source} is not a model that eirm saved. Make one with model.save(path).")
    try:
        values = json.loads(content, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        if f'"{FORMAT}"'.encode() not in content[:1000]:
            raise foreign from None
        problem = "It is nested too deeply" if isinstance(error, RecursionError) else error
        raise _damaged(source, f"It is cut short or is not valid JSON ({problem}).") from None
    if not isinstance(values, dict) or values.get("format") != FORMAT:
        raise foreign
    document = Entry(values)
    try:
        version = document["format_version"].count(1)
        if version <= FORMAT_VERSION:
            return read_document(document)
    except TooLargeError:
        raise
    except EirmError as error:
        raise _damaged(source, str(error)) from None
    except DAMAGE as error:
        raise _damaged(source, f"Its parts do not fit together ({error}).") from None
    raise DataError(
        f"{source} has format version {version}, which is newer than the version "
        f"{FORMAT_VERSION} that this release reads. Upgrade eirm."
    )


def _content(source: Destination) -> bytes:
    if not isinstance(source, str | os.PathLike):
        raise OptionError(f"Give the path of a saved model, not a {type(source).__name__}.")
    path = Path(os.path.expanduser(source))
    try:
        if not path.is_file():
            problem = "It is a folder or a device" if path.exists() else "There is no such file"
            raise DataError(f"Cannot read {source}. {problem}.")
        if (size := path.stat().st_size) > MOST_BYTES:
            raise TooLargeError(
                f"{source} has {size:,} bytes, and the limit for a saved model is {MOST_BYTES:,}."
            )
        return path.read_bytes()
    except OSError as error:
        raise DataError(f"Cannot read {source}. {error.strerror}.") from error


def _without_repeats(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("an object has a name twice")
    return members


def _damaged(source: Destination, problem: str) -> DataError:
    return DataError(f"{source} is damaged. {problem} Use another copy, or save the model again.")
