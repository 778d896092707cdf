import argparse

HELP = "validate a config against the heads of its inputs, and print its plan and output schema"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG", help="a YAML file")
    parser.add_argument("--section", metavar="KEY", help="the part of it to use, such as train_data")
    parser.add_argument("--transform-from", metavar="DIR", help="apply this dataset's fit instead of fitting")
    parser.add_argument("--continue-from", metavar="DIR", help="keep this dataset's ids and state, and add to them")
    parser.add_argument(
        "--rebuild", action="store_true", help="take only its ids and statistics, and none of its state"
    )
    parser.add_argument("--score-from", metavar="DIR", help="give unlabelled rows the features of this dataset's model")


def main(args: argparse.Namespace) -> None:
    from recprep.pipelines.job.spec import JobSpec
    from recprep.terminal import quiet, text
    from recprep.tools.check import check_heads

    with quiet.libraries():
        job = JobSpec.of(
            args.config,
            args.section,
            args.transform_from,
            args.continue_from,
            rebuild=args.rebuild,
            score_from=args.score_from,
        )
        print(text.plan(job.plan), text.schema(job.plan.schema), sep="\n\n", flush=True)
        job = job.with_files(None)
        print(f"\n{text.inputs(job.files, job.skipped_files)}", flush=True)
        print(text.heads(check_heads(job.plan, job.files)))
        for name, files in (each for each in job.tables.items() if each[1]):
            print(text.inputs(files, (), f"Table {name}"), text.heads(check_heads(job.plan, files, name)), sep="\n")
        if job.plan.sampler and job.plan.sampler.tables:
            from recprep.pipelines.stages.sampler.heads import check_tables

            check_tables(job.plan, job.plan.sampler, job.tables)
