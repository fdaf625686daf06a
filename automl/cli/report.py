"""`automl report` and `automl export`: what can be made from a run's stored records."""

from pathlib import Path
from typing import Annotated, Any

import typer

from automl.cli.options import PLUGIN_FLAGS, with_flags

RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="A run's folder.")]


@with_flags("given", PLUGIN_FLAGS)
def report(folder: RunPath, given: dict[str, Any]) -> int:
    """Write a run's reports again from its records."""
    from automl.cli.display import print_results
    from automl.records.folder import RunFolder
    from automl.records.store import require_run
    from automl.registry import load_registry, read_plugin_files
    from automl.statistics.results import Results

    writers = load_registry(read_plugin_files(given.get("plugins", ()))).report_writers
    require_run(folder)
    with RunFolder.opened(folder, writers) as run:
        results = Results(run.store.read_run(), folder)
        complete = run.write_reports(results, writers.values())
    print_results(results)
    return 0 if complete else 1


def export(
    folder: RunPath,
    out: Annotated[Path, typer.Argument(metavar="FILE", help="The journal file to create.")],
) -> None:
    """Export a run's studies for optuna-dashboard."""
    from automl.records.store import read_run
    from automl.search.export import export_studies

    count = export_studies(read_run(folder), out)
    print(f"Wrote {count} studies. Open them with: optuna-dashboard {out}")
