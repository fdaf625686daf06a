"""The hooks. Each only hands over objects."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from automl.contract.algorithm import Algorithm
    from automl.contract.dataset import Dataset
    from automl.contract.metric import Metric
    from automl.contract.report_writer import ReportWriter

hookspec = pluggy.HookspecMarker("automl")
hookimpl = pluggy.HookimplMarker("automl")


@hookspec
def automl_algorithms() -> Iterable[Algorithm] | None:
    """Algorithms to tune and rank."""


@hookspec
def automl_datasets() -> Iterable[Dataset] | None:
    """Tables that `automl run` finds by their name, or by the name of one of their suites."""


@hookspec
def automl_metrics() -> Iterable[Metric] | None:
    """Metrics for `--metric`."""


@hookspec
def automl_report_writers() -> Iterable[ReportWriter] | None:
    """Writers that each add one file to a run's folder."""
