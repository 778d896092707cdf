"""The command line. A command is a module in `recprep.commands`, which imports what is heavy only when it runs."""

import argparse
import importlib
import json
import os
import pkgutil
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

import recprep
from recprep import commands
from recprep.pipelines.runners import own_process
from recprep.schemas.errors import RecprepError

_EPILOG = """to start:
  recprep init clicks.csv --label clicked > job.yaml
  recprep run job.yaml --output out

`recprep COMMAND --help` lists a command's flags."""


def execute(argv: Sequence[str]) -> int:
    """Runs a command and returns its exit code."""
    parser = argparse.ArgumentParser(
        prog="recprep",
        description="Training data for ranking and retrieval models.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"recprep {recprep.__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for found in pkgutil.iter_modules(commands.__path__):
        command = importlib.import_module(f"{commands.__name__}.{found.name}")
        subparser = subparsers.add_parser(found.name, help=command.HELP, description=command.HELP, allow_abbrev=False)
        subparser.set_defaults(main=command.main, parser=subparser)
        command.add_arguments(subparser)
    if not argv or argv[0] == "help":
        argv = [*argv[1:2], "--help"]
    args, rest = parser.parse_known_args(argv)
    if rest and "beam_options" not in args:
        args.parser.error(f"unrecognized arguments: {' '.join(rest)}")
    args.beam_options = rest
    try:
        return args.main(args) or 0
    except BrokenPipeError:
        return 141
    except (RecprepError, OSError) as error:
        status = error.exit_status if isinstance(error, RecprepError) else 1
        if getattr(args, "verbose", False):
            traceback.print_exc()
        print(f"recprep: error: {error}", file=sys.stderr)
        if getattr(args, "json", False):
            print(json.dumps({"exit_status": status, "error": str(error)}))
        return status
    except MemoryError as error:
        print(f"recprep: error: memory ran out{f' ({error})' if str(error) else ''}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("recprep: interrupted", file=sys.stderr)
        return 130


def main() -> NoReturn:
    own_process.tune()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    code = execute(sys.argv[1:])
    try:
        sys.stdout.flush()
    finally:
        os._exit(code)  # Unloading TensorFlow takes half a second, and after Ctrl-C workers are still busy.
