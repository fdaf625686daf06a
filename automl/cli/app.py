"""The commands, and how their errors end the program."""

import sys
from collections.abc import Sequence

import typer

from automl.cli import datasets, gate, inspect, plugins, predict, report, run
from automl.errors import InputError

BAD_INPUT = 2

app = typer.Typer(
    help="Tune and rank machine-learning algorithms on your tables, then ship the best model.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    run.run,
    run.fit,
    predict.predict,
    report.report,
    report.export,
    inspect.inspect,
    gate.check,
    gate.compare,
    datasets.datasets,
):
    app.command()(command)
app.add_typer(plugins.app, name="plugins")


def invoke(arguments: Sequence[str]) -> int:
    """Run one command and return its exit status."""
    try:
        return app(arguments, prog_name="automl", standalone_mode=False) or 0
    except typer.TyperException as error:
        message = error.format_message()
    except (InputError, OSError) as error:
        message = str(error)
    print(f"error: {message}" if arguments else message, file=sys.stderr)
    return BAD_INPUT
