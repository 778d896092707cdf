import argparse
import contextlib
import tempfile

HELP = "make some recap-shaped logs, run a job on them, read a batch and serve a request"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--keep", metavar="DIR", help="work in this new folder and leave it, to look at the files")


def main(args: argparse.Namespace) -> None:
    import os

    import recprep
    from recprep.terminal import quiet, text
    from recprep.tools import demo_data
    from recprep.transforms.core.lazy import tf

    with (
        contextlib.nullcontext(args.keep) if args.keep else tempfile.TemporaryDirectory() as folder,
        quiet.libraries(with_tensorflow=True),
    ):
        folder = os.path.abspath(folder)
        os.makedirs(folder, exist_ok=not args.keep)
        print(f"1. Making {demo_data.ROWS:,} impressions", flush=True)
        config, request = demo_data.write(folder)

        print("2. recprep run job.yaml --output dataset", flush=True)
        manifest = recprep.run(config, dataset := f"{folder}/dataset")
        print(text.accounting(manifest))

        print('3. recprep.load("dataset")')
        batches = list(recprep.load(dataset))
        for name, tensor in batches[0][0].items():
            print(f"  {name}: {tensor.dtype.name}{list(tensor.shape)}")
        total = sum(float(tf.reduce_sum(weights["is_fav"])) for _, _, weights in batches)
        print(f"  {len(batches)} batches, whose weights add up to {total:,.0f} impressions")

        print('4. tf.saved_model.load("dataset/serving")')
        model = tf.saved_model.load(f"{dataset}/serving")
        served = model.signatures["serving_default"](examples=tf.constant([request]))
        print(f"  one raw request gives {len(served)} features; author_score = {float(served['author_score'][0]):.4g}")
