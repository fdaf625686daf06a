"""The command line. Commands import what they need when they run, so `--help` is quick."""

import sys
import time

#: A time budget counts from here, before the slow imports.
STARTED = time.monotonic()


def main() -> None:
    from automl.cli.app import invoke

    sys.exit(invoke(sys.argv[1:]))
