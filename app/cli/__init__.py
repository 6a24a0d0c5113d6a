"""The command line. Exit status: 0 done or waiting, 1 something failed, 2 bad usage or settings.

A command imports torch or pandas only when it is called, so that the others start quickly.
"""

import gc
import sys

import typer

from surgtwin.cli import exports, maintenance, models, pipeline, prompts, scores, status
from surgtwin.flows.scheduling.payload import Failure
from surgtwin.inputs import InputError, SettingsError
from surgtwin.models import ModelError
from surgtwin.storage_schema import StoreError

commands = typer.Typer(
    help="Digital twins, phases and explanations from a folder of operation videos.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (pipeline, status, prompts, models, scores, exports, maintenance):
    commands.add_typer(group.commands)


def main() -> None:
    """Run the command line. An expected error is printed without a traceback, and sets the exit status."""
    gc.set_threshold(50_000)  # A large study's plan is a million objects, and none of them is garbage.
    try:
        commands(prog_name="surgtwin")
    except (InputError, ModelError, StoreError, OSError, Failure) as error:
        typer.echo((error if isinstance(error, Failure) else Failure.of(error)).reason, err=True)
        sys.exit(2 if isinstance(error, SettingsError) else 1)
    finally:
        gc.freeze()  # Python would look through them all once more as it ends.
