import argparse

HELP = "check a dataset's checksums, counts and serving parity"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="a dataset's folder")


def main(args: argparse.Namespace) -> None:
    from recprep.pipelines.dataset.folder import locate, read_manifest
    from recprep.schemas.errors import DatasetError
    from recprep.schemas.names import printable
    from recprep.terminal import quiet

    read_manifest(folder := locate(args.folder))  # A wrong path fails before the slow imports.
    with quiet.libraries(with_tensorflow=True):
        from recprep.tools.verify import verify

        failed = False
        for finding in verify(folder):
            print(printable(f"{finding.status:8}{finding.check}: {finding.detail}"), flush=True)
            failed |= finding.status == "FAILED"
    if failed:
        raise DatasetError(f"{args.folder} is not as its job wrote it. Copy the dataset again, or rerun the job.")
