"""Files that are written whole or not at all."""

import os
import secrets
from collections.abc import Collection
from pathlib import Path

from eirm.errors import EirmError, OptionError, listing

Destination = str | os.PathLike[str]


def check_path(destination: Destination, suffixes: Collection[str]) -> Path:
    """Return where a file would go, or say why it cannot; call it before long work."""
    path = Path(os.path.realpath(os.path.expanduser(destination)))
    if path.suffix.lower() not in suffixes:
        problem = f"Its name must end in one of {listing(suffixes)}."
    elif not os.path.isdir(path.parent):
        problem = "Its folder does not exist."
    elif os.path.exists(path) and not os.path.isfile(path):
        problem = "It is a folder or a device."
    elif not all(os.access(part, os.W_OK) for part in (path.parent, path) if os.path.exists(part)):
        problem = "You have no permission to write there."
    else:
        return path
    raise OptionError(f"Cannot write {destination}. {problem}")


def check_page_path(destination: Destination) -> Path:
    """Return where an HTML file would go."""
    return check_path(destination, (".html", ".htm"))


def write_whole(path: Path, content: bytes) -> None:
    """Write beside `path` and then rename, so that a failure leaves an older file as it was."""
    draft = path.with_name(f".eirm-{secrets.token_hex(6)}.tmp")
    try:
        try:
            # Made with the older file's permissions, so that a private file stays private.
            draft.touch(path.stat().st_mode & 0o777 if path.exists() else 0o666, exist_ok=False)
            draft.write_bytes(content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise EirmError(f"Cannot write {path}. {error.strerror}.") from error
