"""``python -m eirm``."""

import sys

from eirm.cli import main

if __name__ == "__main__":
    sys.exit(main())
