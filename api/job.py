"""`recprep.run`."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from recprep.pipelines.runners import exporter, failures, own_process
from recprep.schemas import notices

if TYPE_CHECKING:
    from recprep.pipelines.job.config_file import ConfigSource
    from recprep.schemas.manifest import Manifest


@contextlib.contextmanager
def _logging_left_alone() -> Iterator[None]:
    """Beam calls `logging.basicConfig`, after which the host's own call would do nothing."""
    stand_in = logging.lastResort or logging.NullHandler()
    if not logging.root.handlers:
        logging.root.addHandler(stand_in)
    try:
        yield
    finally:
        logging.root.removeHandler(stand_in)


@_logging_left_alone()
@failures.tracebacks_unlogged()
def run(
    config: "ConfigSource",
    output: str | os.PathLike[str],
    *,
    section: str | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    transform_from: str | os.PathLike[str] | None = None,
    continue_from: str | os.PathLike[str] | None = None,
    rebuild: bool = False,
    score_from: str | os.PathLike[str] | None = None,
    accept: bool = False,
    rows: Any = None,
    beam_options: Sequence[str] | Any = (),
    progress: bool = True,
    verbose: bool = False,
) -> "Manifest":
    """Runs a job and returns the manifest of the dataset that it wrote, now or in an earlier call.

    Args:
        config: A YAML file, or the same as a dict.
        output: The dataset's folder.
        section: The part of the file to use, such as `train_data`.
        workers: Workers on the DirectRunner; by default one a core.
        overwrite: Whether to replace a dataset in `output`, once the new one is complete.
        transform_from: An earlier dataset whose statistics and vocabularies to apply, instead of fitting.
        continue_from: The dataset of the run before, whose ids stay and grow, and whose state goes on.
        rebuild: With `continue_from`, whether to take only its ids and statistics, and read the inputs afresh.
        score_from: For rows that have no label yet, the dataset whose fit and state give them their features.
        accept: Whether to commit a run that misses an expectation.
        rows: Instead of `inputs`: a PCollection of dicts or Arrow batches, or a PTransform or function that makes one
            from a pipeline.
        beam_options: Beam's command-line flags, or `PipelineOptions`.
        progress: Whether to show progress on standard error.
        verbose: Whether to show the plan there too.

    Raises:
        Unexpected: The run missed an expectation. The same call with `accept` commits its work.
        NotThereYet: A folder of a window of days or hours has no data.
        RecprepError: The config, the data or the output folder is wrong, or the runner or storage failed. After a
            failure, the same call goes on from the work that was finished.
    """
    is_plainly_local = rows is None and not beam_options
    say = partial(print, file=sys.stderr) if progress else lambda _: None
    with notices.given_to(say), exporter.started() if is_plainly_local else contextlib.nullcontext() as graph_exporter:
        # Each import waits until it is needed: the exporter starts first, and a config's mistake is reported early.
        from recprep.pipelines.dataset.folder import locate
        from recprep.pipelines.job.spec import JobSpec
        from recprep.terminal import text
        from recprep.terminal.progress import ProgressDisplay

        folder = locate(output)
        spec = JobSpec.of(
            config,
            section,
            transform_from,
            continue_from,
            from_files=rows is None,
            rebuild=rebuild,
            score_from=score_from,
        )
        spec = spec.with_files(folder) if rows is None else spec.with_tables(folder)
        if verbose:
            print(text.plan(spec.plan), file=sys.stderr)
        own_process.import_lean("apache_beam", is_plainly_local and not spec.plan.config.preprocess.preprocessing_fn)
        from recprep.pipelines.job.driver import run_job
        from recprep.pipelines.runners.choose import choose_runner

        options = getattr(getattr(rows, "pipeline", None), "options", None) or beam_options
        runner = choose_runner(options, workers, say)
        with ProgressDisplay() as display:
            listener = display.advance if progress else None
            return run_job(
                spec,
                folder,
                runner,
                overwrite=overwrite,
                accept=accept,
                rows=rows,
                listener=listener,
                exporter=graph_exporter,
            )
