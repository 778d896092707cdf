import argparse
import json

HELP = "compare two datasets; exits with 3 on drift and 4 if a model of one cannot read the other"
DRIFT, SCHEMA_CHANGE = 3, 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="DIR_A", help="the earlier dataset")
    parser.add_argument("new", metavar="DIR_B", help="the later one")
    parser.add_argument(
        "--threshold",
        metavar="SHARE",
        type=float,
        default=0.1,
        help="the share of a feature's values, or of a label's rate, that may change (default: 0.1)",
    )
    parser.add_argument(
        "--ignore", metavar="NAME", action="append", default=[], help="a feature or task that may drift; repeatable"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")


def main(args: argparse.Namespace) -> int:
    from recprep.pipelines.dataset.folder import locate
    from recprep.schemas.errors import ConfigError
    from recprep.schemas.names import printable
    from recprep.tools.diff import diff

    if not args.threshold >= 0:
        raise ConfigError(f"--threshold: {args.threshold} is not a share; give a number such as 0.1")
    changes = diff(locate(args.old), locate(args.new), args.threshold, args.ignore)
    kinds = {change.kind for change in changes}
    if args.json:
        print(json.dumps([change._asdict() for change in changes], indent=1))
    else:
        lines = [f"{kind:8}{name}: {detail}" for kind, name, detail in changes]
        print(*map(printable, lines + ["No schema change and no drift."] * (kinds <= {"note"})), sep="\n")
    return SCHEMA_CHANGE if "schema" in kinds else DRIFT if "drift" in kinds else 0
