"""The `kinshap` command. Commands import heavy libraries only once they run, so help is instant."""

from typing import Annotated

import typer

from kinshap.cli.commands.compare import compare
from kinshap.cli.commands.demo import demo
from kinshap.cli.commands.explain import explain
from kinshap.cli.commands.report import report
from kinshap.cli.commands.stability import stability
from kinshap.cli.commands.train import train
from kinshap.cli.registration import register
from kinshap.version import __version__

__all__ = ["app"]

app = typer.Typer(
    name="kinshap",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

register(app, demo)
register(app, explain)
register(app, compare)
register(app, stability)
register(app, train)
register(app, report)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"kinshap {__version__}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Explain a model's predictions with Shapley values that respect dependence."""
