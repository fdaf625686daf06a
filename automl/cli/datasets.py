"""`automl datasets`."""

from typing import TYPE_CHECKING

from automl.cli.options import with_registry

if TYPE_CHECKING:
    from automl.registry import Registry


@with_registry
def datasets(registry: "Registry") -> None:
    """List the installed tables with their suites and credits."""
    for dataset in registry.datasets.values():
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
