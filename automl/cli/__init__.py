"""The command line. Commands import what they need when they run, so `--help` is quick."""

import gc
import sys
import time

#: A time budget counts from here, before the slow imports.
STARTED = time.monotonic()


def main() -> None:
    # Collecting during imports and again at exit is a third of a short command's time.
    gc.set_threshold(200_000)
    from automl.cli.app import invoke

    status = invoke(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
