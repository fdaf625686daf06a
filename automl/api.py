"""`automl.run` and `automl.fit`, which the commands of those names also call."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from automl._utils.progress import Progress, ShownProgress
from automl.errors import InputError
from automl.execution.resources import OwnMemory
from automl.gate.saving import BaselineSaver
from automl.models.folder import FOLDER as MODEL
from automl.records.store import opened_store, require_run
from automl.results.references import ReferencePath, read_references, shared_references
from automl.results.results import Results
from automl.running.experiment import check_names, load_experiments
from automl.running.folder import (
    FAILURES_FILE,
    REFERENCES_FILE,
    RunFolder,
    chosen_writers,
    kept_references,
)
from automl.running.like import options_like
from automl.running.session import Session
from automl.running.settings import as_estimators
from automl.running.suite import resolve
from automl.search.study import RunMode
from automl.splits.given import describe_splits


def run(source: Any, target: str | None = None, **options: Any) -> Results:
    """Tune and rank every algorithm on a table or a suite, and write the run's folder.

    On one table it also saves a model of each algorithm, for `automl.load`. The same call goes on
    from the trials that the folder already holds.

    Parameters
    ----------
    source : str, path or DataFrame
        A file, a folder of files, a suite file, the name of an installed dataset or suite, a
        standard suite such as "tabarena", "openml-task:ID", or a pandas, polars or Arrow table.
    target : str, optional
        The column to predict. Datasets and suites know their own.
    **options
        The options of `automl run`, with underscores for dashes. The main ones:

        - ``out``: the run's folder, by default ``runs/NAME``.
        - ``algorithms``: a list of names, by default all and "ensemble".
        - ``trials`` for each study, or ``time_budget`` in seconds for the whole call. With
          neither, the table's size sets the trials.
        - ``metric``: a name or a `Metric`, by default the task's. It also chooses the loss.
        - ``monotone``: by column, 1 if predictions must never fall as it rises, or -1.
        - ``cost``, such as ``{"fn": 10, "fp": 1}``, and ``min_precision``: the decision rule.
        - ``folds``, ``outer_folds``, ``repeats``, ``seed``: the cross-validation.
        - ``splits``: your own outer splits, as a file or a DataFrame of test folds, a
          scikit-learn splitter, or (train, test) pairs. ``max_splits`` runs only the first ones.
        - ``group``, ``time``, ``weight``, ``drop``: the roles of other columns.
        - ``task``, ``positive``, ``types``, ``missing``: how the table is read.
        - ``estimators``: by name, scikit-learn-style estimators that compete as they are. Each is
          an object, a function that makes one, "module:function", or a dict of ``make``,
          ``python`` and ``seconds``.
        - ``plugins``: the paths of plugin files.
        - ``jobs``, ``threads``, ``memory_limit``, ``fit_timeout``, ``scheduler``: the resources.
        - ``references``: scores from elsewhere to rank beside, as for `automl.open`.
        - ``paper``: whether to write LaTeX tables and vector figures too.
        - ``progress``: whether to write progress to standard error, by default True.
        - ``save_baseline``: a file to write for `automl.check`.

    Returns
    -------
    Results

    Raises
    ------
    InputError
        If a file or an option cannot be used. This comes before any fit.
    KeyboardInterrupt
        After Ctrl-C, once the report of what has finished is written.

    Examples
    --------
    >>> automl.run("churn.csv", "Churn", trials=10).leaderboard  # doctest: +SKIP
    """
    return _call("run", source, {"target": target, **options})


def fit(source: Any, target: str | None = None, **options: Any) -> Results:
    """Find and save the best model for one table: `run` without the outer folds.

    Parameters
    ----------
    source : str, path or DataFrame
        A file, the name of an installed dataset, or a pandas, polars or Arrow table.
    target : str, optional
        The column to predict. An installed dataset knows its own.
    **options
        Those of `automl.run`, such as ``time_budget`` in seconds, ``metric`` and ``out``, except
        ``outer_folds``, ``repeats``, ``splits``, ``max_splits`` and ``save_baseline``. With
        ``like``, the folder or `Results` of an earlier run, its chosen settings and ensemble are
        fitted again with no search.

    Returns
    -------
    Results
        Its ``folder`` is what `automl.load` takes.

    Examples
    --------
    >>> results = automl.fit("churn.csv", "Churn", time_budget=10)  # doctest: +SKIP
    >>> model = automl.load(results.folder)  # doctest: +SKIP
    """
    return _call("fit", source, {"target": target, **options})


def open(
    folder: str | os.PathLike[str],
    references: ReferencePath | Iterable[ReferencePath] | None = None,
    *,
    trust: bool = False,
) -> Results:
    """Open the results of a finished run, which needs none of its plugins.

    Parameters
    ----------
    folder : str or path
        The folder of a run, or one that ``automl report --out`` merged runs into.
    references : str, path or a list of them, optional
        The paths or URLs of scores to rank it beside: each a scores.csv, or TabArena's
        results_per_split.csv. By default, those of its last report.
    trust : bool, default False
        As for `load`: whether a saved model that is a pickle may be opened.

    Returns
    -------
    Results

    Examples
    --------
    >>> automl.open("runs/churn").scores()  # doctest: +SKIP
    """
    path = Path(folder).expanduser()
    require_run(path)
    with opened_store(path, read_only=True) as store:
        records, kept = store.read_run(), kept_references(path, store.get("made", []))
    sources = kept if references is None else references
    results = Results(records, path, references=read_references(sources))
    results.is_trusted = trust
    return results


class Invocation(NamedTuple):
    """How a run was asked for."""

    command: str
    #: On the clock of `time.monotonic`.
    started: float
    #: True for `run`, and False for `fit`.
    has_outer_folds: bool


def _call(function: str, source: Any, options: dict[str, Any]) -> Results:
    if not isinstance(options["target"], Hashable):
        raise InputError(
            "target is the name of a column. Put the labels in the table, and name them."
        )
    shown = repr(str(source)) if isinstance(source, str | os.PathLike) else "frame"
    given = {**options, "metric": getattr(metric := options.get("metric"), "name", metric)}
    given["splits"] = describe_splits(options.get("splits"))
    if "estimators" in given:
        given["estimators"] = as_estimators(given["estimators"] or {}) or None
    arguments = [f"{name}={value!r}" for name, value in given.items() if value is not None]
    command = f"automl.{function}({', '.join([shown, *arguments])})"
    results, _ = execute(source, options, Invocation(command, time.monotonic(), function == "run"))
    if results.records.info.interrupted:
        raise KeyboardInterrupt
    return results


def execute(
    source: Any, options: Mapping[str, Any], invocation: Invocation
) -> tuple[Results, bool]:
    """Check a request, read its tables, and run a session in its folder.

    Returns the results, and whether every table, algorithm and report writer worked.
    """
    command, started, has_outer_folds = invocation
    options = {name: value for name, value in options.items() if value is not None}
    out, baseline = options.pop("out", None), options.pop("save_baseline", None)
    progress = ShownProgress() if options.pop("progress", True) else Progress()
    if "splits" in options and not has_outer_folds:
        raise InputError("splits gives outer folds, and `fit` has none. Use `run`.")
    if (earlier := options.pop("like", None)) is not None:
        if has_outer_folds:
            raise InputError("like refits one model, and ranks nothing. Use `fit`.")
        options = options_like(earlier, options)
    request = resolve(source, options, progress)
    registry, settings, mode = request.registry, request.settings, RunMode.SUITE
    if len(request.sources) + len(request.missing) == 1:
        mode = RunMode.RUN if has_outer_folds else RunMode.FIT
    elif not has_outer_folds:
        raise InputError("`fit` makes a model from one table. Use `run` to compare on several.")
    if not has_outer_folds and options.keys() & {"references", "paper"}:
        raise InputError("references and paper need outer folds, and `fit` has none. Use `run`.")
    writers = chosen_writers(registry, settings.paper and has_outer_folds)
    references = read_references(settings.references if has_outer_folds else ())
    outputs = [*writers, FAILURES_FILE, *[MODEL] * mode.has_final_model]
    outputs += [REFERENCES_FILE] * (references is not None)
    for problem in registry.all_problems():
        progress.say(problem)
    check_names(settings, registry)
    saver = None if baseline is None else BaselineSaver(baseline, request, has_outer_folds)
    memory = OwnMemory(settings.memory_bytes())
    experiments, missing = load_experiments(request, mode, progress)
    if excess := memory.excess():
        raise InputError(excess)
    if saver and missing:
        raise InputError("A baseline needs every table. Run again when all can be fetched.")
    shared_references(references, [experiment.record for experiment in experiments])
    path = Path(out or Path("runs", re.sub(r"[^\w.-]+", "_", request.name).lstrip(".") or "run"))
    with RunFolder.opened(path, outputs, on_damage=progress.say) as folder:
        store = folder.store
        session = Session(
            experiments, settings, registry, store, progress, command, started, missing, memory
        )
        results, complete = session.run_in(folder, writers, references)
    if saver and not results.records.info.interrupted:
        complete &= saver.save(results.records, experiments, progress)
    return results, complete and not missing
