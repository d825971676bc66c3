"""Time eirm beside its peers and print a Markdown table."""

import argparse
import os
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.harness.peers import Settings
from benchmarks.harness.table import HEADER


def main() -> int:
    areas = sorted(path.stem for path in Path(__file__).parent.glob("[!_]*.py"))
    areas = [area for area in areas if area not in ("interfaces", "limits")]  # separate commands
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("areas", nargs="*", help=f"any of {', '.join(areas)}, or a prefix; all by default")
    add("--only", default="", metavar="TEXT", help="workloads whose name holds this text")
    add("--rscript", default=os.getenv("EIRM_RSCRIPT"), help="Rscript for the R peers")
    add("--peer-python", default=os.getenv("EIRM_PEER_PYTHON"), help="Python for the others")
    add("--slow", action="store_true", help="also run the peers that take minutes")
    add("--once", action="store_true", help="call each peer once, cold, to check the answers")
    add("--cpu", action="store_true", help="count processor time, for a busy machine")
    options = vars(parser.parse_args())
    prefixes, only = tuple(options.pop("areas")) or ("",), options.pop("only")
    for prefix in prefixes:
        if not any(area.startswith(prefix) for area in areas):
            parser.error(f"unknown area {prefix!r}; choose from {', '.join(areas)}")
    cases = [
        case
        for area in areas
        if area.startswith(prefixes)
        for case in import_module(f"benchmarks.{area}").CASES
        if only in case.workload
    ]
    if not cases:
        parser.error(f"no workload's name holds {only!r}")
    print(HEADER, flush=True)
    failed = False
    for case in cases:
        for row in case.rows(Settings(**options)):
            print(row, flush=True)
            failed |= row.failed
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
