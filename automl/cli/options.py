"""Flags that several commands share. Each is declared once, here."""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import wraps
from typing import Annotated, Any

from typer import Option

from automl.errors import InputError

Command = Callable[..., Any]


def flag(kind: Any, names: str, metavar: str | None, text: str) -> Any:
    """The annotation of an optional flag, which is None unless it is given."""
    return Annotated[kind | None, Option(*names.split(), metavar=metavar, help=text)]


ROLE_FLAGS = {
    "target": flag(str, "--target", "COL", "The column to predict."),
    "task": flag(str, "--task", "TASK", "regression, binary or multiclass. Default: inferred."),
    "positive": flag(str, "--positive", "CLASS", "The positive class of a binary target."),
    "group": flag(str, "--group", "COL", "Keep each group's rows on one side of every split."),
    "time": flag(str, "--time", "COL", "Train on earlier rows and test on later ones."),
    "split": flag(str, "--split", "random", "Random folds, whatever the ids and dates suggest."),
    "weight": flag(str, "--weight", "COL", "The column of sample weights."),
    "drop": flag(list[str], "--drop", "COL", "Leave a column out. Repeatable."),
    "types": flag(
        list[str],
        "--type",
        "COL=TYPE",
        "numeric, categorical, datetime, text or ignored. Repeatable.",
    ),
}
FILE_FLAGS = {
    "delimiter": flag(str, "--delimiter", "CHAR", "The separator. Default: detected."),
    "encoding": flag(str, "--encoding", "NAME", "The text encoding. Default: detected."),
    "header": flag(bool, "--header/--no-header", None, "Whether a row names the columns."),
    "skip_rows": flag(int, "--skip-rows", "N", "Lines to skip above the table."),
    "sheet": flag(str, "--sheet", "NAME", "The sheet of a workbook."),
    "decimal": flag(str, "--decimal", "CHAR", "The decimal mark. Default: detected."),
    "day_first": flag(bool, "--day-first/--month-first", None, "How to read 01/02/2024."),
    "timezone": flag(str, "--timezone", "ZONE", "The zone of local time, such as Europe/Paris."),
    "missing": flag(list[str], "--missing", "TEXT", "Also means 'no value'. Repeatable."),
}
PLUGIN_FLAGS = {
    "plugins": flag(list[str], "--plugin", "FILE.py", "Load a plugin file. Repeatable."),
}
SEARCH_FLAGS = {
    "out": flag(str, "--out", "DIR", "The run's folder. Default: runs/NAME."),
    "algorithms": flag(str, "--algorithms", "A,B", "Default: every installed one."),
    "estimators": flag(
        list[str], "--estimator", "NAME=module:function", "Enter an estimator as it is. Repeatable."
    ),
    "trials": flag(int, "--trials", "N", "Trials per algorithm and outer split."),
    "time_budget": flag(float, "--time-budget", "SECONDS", "Time for the whole command."),
    "folds": flag(int, "--folds", "K", "Inner folds, which tune. Default: 5."),
    "metric": flag(str, "--metric", "NAME", "Default: rmse, roc_auc or log_loss, by task."),
    "cost": flag(str, "--cost", "fn=10,fp=1", "Choose classes by the costs of the two errors."),
    "min_precision": flag(
        float, "--min-precision", "SHARE", "Choose the positive class only at this precision."
    ),
    "monotone": flag(
        list[str], "--monotone", "COL=+1", "Predictions only rise (+1) or fall (-1) with COL."
    ),
    "seed": flag(int, "--seed", "N", "Default: 0."),
    "jobs": flag(int, "--jobs", "N", "Cores to use. Default: all."),
    "threads": flag(int, "--threads", "N", "Cores for each fit. Default: by the table's size."),
    "fit_timeout": flag(float, "--fit-timeout", "SECONDS", "Stop a fit that takes longer."),
    "memory_limit": flag(str, "--memory-limit", "SIZE", "For each process, such as 4GB."),
    "scheduler": flag(str, "--scheduler", "ADDRESS", "Run on this Dask cluster."),
    "retry_failed": flag(bool, "--retry-failed", None, "Run failed trials again."),
    "max_row_seconds": flag(
        float, "--max-row-seconds", "SECONDS", "Cap the ensemble's bulk prediction time a row."
    ),
    **PLUGIN_FLAGS,
}
REPORT_FLAGS = {
    "references": flag(
        list[str],
        "--reference",
        "FILE",
        "Rank beside a scores.csv or TabArena's results_per_split.csv: a path or URL. Repeatable.",
    ),
    "paper": flag(bool, "--paper", None, "Also write LaTeX tables, and PDF and SVG figures."),
}
OUTER_FLAGS = {
    "outer_folds": flag(
        int, "--outer-folds", "K", "Outer folds, which score. Default: 5, or 3 in a suite."
    ),
    "repeats": flag(
        int, "--repeats", "R", "Repeats of the outer folds. Default: 3 for one small table, else 1."
    ),
    "splits": flag(
        str, "--splits", "FILE", "Own outer folds: a column a repeat, with each row's test fold."
    ),
    "max_splits": flag(int, "--max-splits", "N", "Run only the first N outer splits."),
    "save_baseline": flag(str, "--save-baseline", "FILE", "Write a baseline for `automl check`."),
}


def with_flags(
    parameter: str, flags: Mapping[str, Any], build: Callable[[dict[str, Any]], Any] = dict
) -> Callable[[Command], Command]:
    """Add `flags` to a command, whose `parameter` gets `build` of those that were given."""

    def decorate(command: Command) -> Command:
        @wraps(command)
        def gather(**values: Any) -> Any:
            given = {name: value for name in flags if (value := values.pop(name)) is not None}
            return command(**values, **{parameter: build(given)})

        kept = [p for p in inspect.signature(command).parameters.values() if p.name != parameter]
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
            for name, kind in flags.items()
        ]
        vars(gather)["__signature__"] = inspect.Signature([*kept, *added])
        gather.__annotations__ = {p.name: p.annotation for p in [*kept, *added]}
        return gather

    return decorate


def parse_table_flags(given: dict[str, Any]) -> dict[str, Any]:
    """The given flags as the fields of `TableOptions`."""
    fields = {name: tuple(v) if isinstance(v, list) else v for name, v in given.items()}
    if "types" in fields:
        if malformed := [pair for pair in fields["types"] if "=" not in pair]:
            raise InputError(
                f"--type takes COL=TYPE, such as zip=categorical, not {malformed[0]!r}."
            )
        fields["types"] = dict(pair.rsplit("=", 1) for pair in fields["types"])
    return fields


def parse_search_flags(given: dict[str, Any]) -> dict[str, Any]:
    """The given flags as the options of `automl.run`."""
    estimators: dict[str, str] = {}
    for pair in given.get("estimators", ()):
        name, equals, make = pair.partition("=")
        if not equals:
            raise InputError(f"--estimator takes NAME=module:function, not {pair!r}.")
        if estimators.setdefault(name, make) != make:
            raise InputError(f"Two estimators are called {name!r}. Give each its own name.")
    if "monotone" in given:
        given = given | {"monotone": _monotone_signs(given["monotone"])}
    return given | {"estimators": estimators} if estimators else given


def _monotone_signs(pairs: list[str]) -> dict[str, int]:
    signs: dict[str, int] = {}
    for pair in pairs:
        name, _, sign = pair.rpartition("=")
        if not name or sign.strip() not in ("+1", "1", "-1"):
            raise InputError(f"--monotone takes COL=+1 or COL=-1, not {pair!r}.")
        if signs.setdefault(name, int(sign)) != int(sign):
            raise InputError(f"--monotone gives {name!r} both +1 and -1.")
    return signs


def with_table_options(
    names: Collection[str] = (*ROLE_FLAGS, *FILE_FLAGS),
) -> Callable[[Command], Command]:
    """Add these reading flags to a command, whose `options` gets them as `TableOptions`."""

    def build(given: dict[str, Any]) -> Any:
        from automl.tables.options import TableOptions

        return TableOptions(**parse_table_flags(given))

    return with_flags("options", {name: (ROLE_FLAGS | FILE_FLAGS)[name] for name in names}, build)


def with_registry(command: Command) -> Command:
    """Add --plugin to a command, whose `registry` gets those files and the installed plugins."""

    def build(given: dict[str, Any]) -> Any:
        from automl.registry import load_registry, read_plugin_files

        return load_registry(read_plugin_files(given.get("plugins", ())))

    return with_flags("registry", PLUGIN_FLAGS, build)(command)
