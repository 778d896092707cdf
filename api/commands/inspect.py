import argparse
import json

HELP = "print a dataset's summary, schema and first rows, or the features in a raw TFRecord file"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="DIR|FILE", help="a dataset's folder, or a TFRecord file")
    parser.add_argument("--split", metavar="NAME", help="the split to take rows from (default: train, or the only one)")
    parser.add_argument("--rows", metavar="N", type=int, default=3, help="how many rows to decode (default: 3)")
    parser.add_argument("--json", action="store_true", help="print JSON, with whole values")


def main(args: argparse.Namespace) -> None:
    from recprep.pipelines import storage
    from recprep.pipelines.dataset.folder import locate, read_manifest
    from recprep.schemas.errors import ConfigError
    from recprep.terminal import quiet, text

    if args.rows < 0:
        raise ConfigError(f"--rows: {args.rows} is not a number of rows")
    file = storage.stat(path := locate(args.path))
    manifest = None if file else read_manifest(path)
    with quiet.libraries(with_tensorflow=True):
        from recprep.tools import inspect

        if file:
            found = inspect.raw_file(file, args.rows)
            parts = [text.raw_features(found), text.rows(found["rows"])]
        elif manifest:
            rows = inspect.first_rows(path, manifest, args.split, args.rows) if args.rows else []
            found = {"manifest": manifest.model_dump(mode="json"), "rows": rows}
            parts = [text.summary(manifest), text.schema(manifest.schema), text.rows(list(map(_flat, rows)))]
    print(json.dumps(inspect.for_json(found)) if args.json else "\n\n".join(filter(None, parts)))


def _flat(row: dict[str, dict]) -> dict[str, object]:
    from recprep.schemas.features import weight_column

    return row["features"] | row["labels"] | {weight_column(task): weight for task, weight in row["weights"].items()}
