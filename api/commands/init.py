"""`recprep init`."""

import argparse
import sys

from recprep.tools.init import draft_config
from recprep.tools.init.answers import ROLES

HELP = "print a config to save with `> job.yaml`, from data, an EasyRec config or a feature map"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "path",
        metavar="DATA|FILE",
        help="a data file, folder or glob; an EasyRec pipeline config; or a Transformers4Rec feature map (.yaml)",
    )
    add("--label", action="append", default=[], metavar="NAME", help="a label column; repeatable")
    add(
        "--as",
        dest="roles",
        action="append",
        default=[],
        type=_role,
        metavar="NAME=ROLE",
        help=f"what a column is, whatever it looks like: {', '.join(ROLES)}; repeatable",
    )
    add(
        "--columns",
        default=[],
        type=lambda text: text.split(","),
        metavar="A,B,...",
        help="names, for text without a header",
    )
    add("--input-type", metavar="FORMAT", help="the format, where the files leave it open")
    add("--encoding", metavar="NAME", help="the text's encoding if it is not UTF-8, such as cp1252")
    add("--decimal", choices=(".", ","), metavar=".|,", help="the mark before a number's fraction")
    add("--date-order", choices=("dmy", "mdy", "ymd"), help="how to read dates such as 01/02/2024")
    add("--empty-label", choices=("zero", "skip"), help="an empty label is 0, or its row is filtered out")
    add(
        "--positive",
        dest="positives",
        action="append",
        default=[],
        metavar="VALUE",
        help="a label's value that means 1; repeatable",
    )
    add("--data", metavar="PATH", help="when converting: where the data is, in place of FILE's paths")


def _role(text: str) -> tuple[str, str]:
    name, _, role = text.rpartition("=")
    if not name or role not in ROLES:
        raise argparse.ArgumentTypeError(f"write a column's name, `=`, and one of {', '.join(ROLES)}")
    return name, role


def main(args: argparse.Namespace) -> None:
    from recprep.terminal import quiet

    names = ("input_type", "encoding", "decimal", "date_order", "empty_label", "positives")
    flags = {name: getattr(args, name) for name in names}
    with quiet.libraries():
        draft = draft_config(args.path, args.label, args.data, roles=dict(args.roles), columns=args.columns, **flags)
    print(draft.text(), end="")
    if not sys.stdout.isatty():  # The config goes to a file, which may be run unread.
        sys.stderr.writelines(f"{line}\n" for line in draft.warning_lines())
