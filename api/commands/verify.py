import argparse
import json

HELP = "check a dataset's checksums, counts and serving parity"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="a dataset's folder")
    parser.add_argument("--json", action="store_true", help="print the findings as one line of JSON")


def main(args: argparse.Namespace) -> int:
    from recprep.pipelines.dataset.folder import locate, read_manifest
    from recprep.schemas.errors import DatasetError
    from recprep.schemas.names import printable
    from recprep.terminal import quiet

    read_manifest(folder := locate(args.folder))  # A wrong path fails before the slow imports.
    with quiet.libraries(with_tensorflow=True):
        from recprep.tools.verify import verify

        findings = []
        for finding in verify(folder):
            findings.append(finding)
            if not args.json:
                print(printable(f"{finding.status:8}{finding.check}: {finding.detail}"), flush=True)
    failed = {finding.check for finding in findings if finding.status == "FAILED"}
    if args.json:
        print(json.dumps({"exit_status": int(bool(failed)), "findings": [each._asdict() for each in findings]}))
    elif failed - {"lineage"}:
        raise DatasetError(f"{args.folder} is not as its job wrote it. Copy the dataset again, or rerun the job.")
    return int(bool(failed))
