"""The ``eirm`` command. Nothing heavy is imported until the arguments have been read."""

import os
import sys
import warnings
from collections.abc import Sequence
from io import TextIOWrapper

from eirm.cli.arguments import build_parser, in_flags
from eirm.cli.console import Console
from eirm.errors import EirmError, EirmWarning

__all__ = ["main"]

# A shell's codes for a process ended by SIGINT and SIGPIPE.
_INTERRUPTED, _BROKEN_PIPE = 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    parser = build_parser()
    args = parser.parse_args(argv)
    if args.command is None:
        parser.print_help()
        return 0
    if args.command == "dif" and args.group is None and args.along is None:
        parser.error("the following arguments are required: --group, --reference (or --along)")
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    console = Console(lambda message: in_flags(message, vars(args)))
    try:
        with console, warnings.catch_warnings():
            warnings.simplefilter("default", EirmWarning)
            warnings.showwarning = lambda message, *_, **__: console.tell("warning", str(message))
            from eirm.cli import commands
            from eirm.numerics.progress import hidden_progress

            with hidden_progress():  # the console has a line of its own
                getattr(commands, args.command)(args, console)
    except KeyboardInterrupt:
        console.tell("error", "Interrupted.")
        return _INTERRUPTED
    except BrokenPipeError:
        _abandon_output()
        console.tell("error", "The output was closed before all of it was printed.")
        return _BROKEN_PIPE
    except OSError as error:
        _abandon_output()
        console.tell("error", f"{error.filename or 'Cannot print'}: {error.strerror or error}.")
    except MemoryError:
        console.tell("error", "Out of memory. Choose fewer persons or items.")
    except EirmError as error:
        console.tell("error", str(error))
    else:
        return 0
    return 1


def _abandon_output() -> None:
    """Keep Python from failing a second time when it flushes on its way out."""
    if sys.__stdout__ and sys.stdout is sys.__stdout__:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.__stdout__.fileno())
