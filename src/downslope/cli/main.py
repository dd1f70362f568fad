"""The `downslope` command: its subcommands, and one message for whatever goes wrong."""

import contextlib
import gc
import os
import sys
import warnings
from typing import Annotated, NoReturn

import typer

from downslope import __version__
from downslope.cli import compare, evaluate, export, fit, predict, show
from downslope.cli.terminal import EscapingStream, note, print_result, showing_progress
from downslope.cli.termination import handle_termination
from downslope.support.errors import FitError, FitWarning, InputError, get_memory_error_types

FIT_FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
_OBJECTS_PER_COLLECTION = 20_000  # At the usual 700, collecting slows the imports by a tenth.

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    fit.fit,
    predict.predict,
    evaluate.evaluate,
    show.show,
    compare.compare,
    export.export,
):
    app.command(short_help=str(command.__doc__).partition("\n")[0])(command)


def _print_version(asked: bool) -> None:
    if asked:
        print_result(f"downslope {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Fit linear models and small neural networks to tables.

    \b
    downslope fit houses.csv --target price --out houses.model
    downslope predict houses.model new.csv --out scored.csv
    """


def run(arguments: list[str] | None = None) -> int:
    """Run a command and return its exit status."""
    try:
        with warnings.catch_warnings(), showing_progress():
            warnings.simplefilter("ignore", FitWarning)  # The verdict is printed anyway.
            app(arguments, prog_name="downslope")
    except SystemExit as ending:
        if ending.code == INTERRUPTED:
            note("Stopped.")
        return int(ending.code or 0)
    except InputError as problem:
        note(f"Error: {problem}")
        return BAD_INPUT
    except OSError as problem:
        place = f"{problem.filename}: " if problem.filename else ""
        note(f"Error: {place}{problem.strerror or problem}.")
        return BAD_INPUT
    except (FitError, *get_memory_error_types()) as problem:  # type: ignore[misc]
        note(f"The fit failed: {str(problem) or 'there is not enough memory.'}")
        return FIT_FAILED
    return 0


def main() -> NoReturn:
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    encoding = sys.stderr.encoding
    sys.stderr = EscapingStream(
        sys.stderr.buffer, encoding, "backslashreplace", line_buffering=True
    )
    with handle_termination():
        status = run()
    if status == INTERRUPTED:
        os._exit(status)  # Without waiting for threads that are in the middle of a long call.
    if status != 0:
        with contextlib.suppress(OSError):  # Otherwise the flush at exit reports it again.
            sys.stdout.close()
    gc.freeze()
    sys.exit(status)
