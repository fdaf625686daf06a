"""`automl datasets`."""

from typing import Any

from automl.cli.options import PLUGIN_FLAGS, with_flags


@with_flags("given", PLUGIN_FLAGS)
def datasets(given: dict[str, Any]) -> None:
    """List the installed tables with their suites and credits."""
    from automl.registry import load_registry, read_plugin_files

    for dataset in load_registry(read_plugin_files(given.get("plugins", ()))).datasets.values():
        rows, columns = dataset.load().shape
        print(f"{dataset.name}: {rows:,} rows, {columns - 1} features, target {dataset.target!r}")
        facts = {
            "task": dataset.task,
            "suites": ", ".join(dataset.suites),
            "credit": dataset.credit,
            "licence": dataset.licence,
        }
        for label, fact in facts.items():
            if fact:
                print(f"  {label + ':':9}{fact}")
