"""Beam's command-line flags. Beam only warns of one that it does not know, and then runs without it."""

import argparse
import difflib
import re
from collections.abc import Collection, Sequence

from apache_beam.options.pipeline_options import PipelineOptions, TypeOptions

from recprep.pipelines.runners.failures import LaunchRefused
from recprep.schemas.names import suggest

_OWN = ("output", "section", "workers", "overwrite", "transform-from", "continue-from", "verbose")
_NEAR_MISS = 0.92
"""About one wrong letter in a dozen."""


class RecprepOptions(PipelineOptions):
    @classmethod
    def _add_argparse_args(cls, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(
            "--shared_filesystem", action="store_true", help="every worker sees local paths as this machine does"
        )


class Flags:
    def __init__(self, given: Sequence[str] | PipelineOptions) -> None:
        """A user's own `PipelineOptions` may hold flags for their own code, and are taken as they are."""
        self._unknown: list[str] = []
        self._known: list[str] = []
        self.options = given if isinstance(given, PipelineOptions) else self._parse(given)
        # Beam would judge the annotations of our functions, which are written for mypy.
        self.options.view_as(TypeOptions).pipeline_type_check = False

    def _parse(self, given: Sequence[str]) -> PipelineOptions:
        parsers = list[argparse.ArgumentParser]()
        PipelineOptions([]).get_all_options(add_extra_args_fn=parsers.append)
        parsers[0].exit_on_error = False
        try:
            known, self._unknown = parsers[0].parse_known_args(given)
        except argparse.ArgumentError as error:
            raise LaunchRefused(str(error).removeprefix("argument ")) from None
        for word in given:
            if word.startswith("--dask_") and "dask" not in str(known.runner).lower():
                raise LaunchRefused(f"{word.partition('=')[0]}: Dask's flags need --runner DaskRunner")
        self._known = [*vars(known), *_OWN, *re.findall(r"--(dask_\w+)", parsers[0].format_usage())]
        return PipelineOptions(list(given))

    def refuse_unknown(self, runners_own: Collection[str] | None = ()) -> None:
        """If the runner cannot name its own flags, any passes that is not a near miss of one that is known here."""
        if runners_own is None:
            names = (word[2:].partition("=")[0] for word in self._unknown if word.startswith("--"))
            runners_own = [name for name in names if not difflib.get_close_matches(name, self._known, 1, _NEAR_MISS)]
        takes_value = False
        for word in self._unknown:
            name, equals, _ = word.removeprefix("--").partition("=")
            if word.startswith("--") and name in runners_own:
                takes_value = not equals
            elif takes_value and not word.startswith("--"):
                takes_value = False
            else:
                known = [f"--{each}" for each in (*self._known, *runners_own)]
                flag = word.partition("=")[0]
                raise LaunchRefused(f"{flag}: neither recprep nor the runner has this flag.{suggest(flag, known)}")
