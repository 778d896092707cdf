import argparse
import contextlib
import json
import posixpath

from recprep.commands import check

HELP = "run a job; other flags go to Beam"
_SUMMARY = {"rows", "partly_pending", "tables", "covered", "joins", "late_rows", "vocabularies", "accepted"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    check.add_arguments(parser)
    parser.add_argument("-o", "--output", metavar="DIR", required=True, help="the dataset's folder")
    parser.add_argument("--workers", metavar="N", type=int, help="local threads (default: one a core)")
    parser.add_argument("--overwrite", action="store_true", help="replace the dataset in DIR when the new one is done")
    parser.add_argument("--accept", action="store_true", help="commit a run that misses an expectation")
    parser.add_argument("--json", action="store_true", help="print the summary, or the error, as one line of JSON")
    parser.add_argument("--verbose", action="store_true", help="show the plan, the libraries' logs, and tracebacks")
    parser.set_defaults(beam_options=[])


def main(args: argparse.Namespace) -> None:
    from recprep.job import run
    from recprep.terminal import quiet

    names: tuple[str, ...] = ("section", "workers", "overwrite", "transform_from", "continue_from", "rebuild", "accept")
    names += ("score_from", "beam_options", "verbose")
    with contextlib.nullcontext() if args.verbose else quiet.libraries():
        manifest = run(args.config, args.output, **{name: getattr(args, name) for name in names})
    from recprep.terminal import text  # Not before the job has started its exporter.

    report = posixpath.join(args.output, "report.html")
    if args.json:
        summary = manifest.model_dump(mode="json", include=_SUMMARY)
        splits = {name: split.rows for name, split in manifest.splits.items()}
        print(json.dumps({"exit_status": 0, "output": args.output, "report": report, "splits": splits} | summary))
    else:
        print(f"Wrote {args.output}; its report is {report}", text.accounting(manifest), sep="\n")
