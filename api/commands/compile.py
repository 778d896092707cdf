import argparse
import tempfile

HELP = "compile the kernels of common jobs now, so that the first job need not"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def main(args: argparse.Namespace) -> None:
    from recprep.job import run
    from recprep.terminal import quiet
    from recprep.tools.common_jobs import common_jobs

    with tempfile.TemporaryDirectory(prefix="recprep-") as folder, quiet.libraries():
        for number, config in enumerate(common_jobs(folder)):
            run(config, f"{folder}/output-{number}", progress=False)
