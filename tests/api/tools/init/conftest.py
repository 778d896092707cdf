import argparse

import numpy as np
import pandas as pd
import pytest

from recprep.commands import init
from recprep.pipelines import storage
from recprep.pipelines.job.config_file import load_config
from recprep.transforms.plan import compile_plan
from tests.pipelines.sources.reading import write


@pytest.fixture
def printed(tmp_path, capsys):
    """Runs the command, checks that its config compiles and allows no bad row, and gives its text and its plan."""

    def printed(*words):
        init.add_arguments(parser := argparse.ArgumentParser())
        init.main(parser.parse_args(list(map(str, words))))
        text, printed.warnings = capsys.readouterr()
        config = load_config(write(tmp_path / "_job.yaml", text)).config
        assert (config.ignore_data_errors, config.max_rejected_fraction) == (False, 0.01)
        return text, compile_plan(config, storage.read)

    return printed


@pytest.fixture
def table(tmp_path, printed):
    """The plan for a CSV file with a label, a feature, and these columns' texts."""

    def table(*flags, sep=",", **columns):
        rows = len(next(iter(columns.values())))
        frame = pd.DataFrame({"y": np.arange(rows) % 2, "kind": "a", **columns})
        frame.to_csv(tmp_path / "a.csv", sep=sep, index=False)
        return printed(tmp_path / "a.csv", *flags)[1]

    return table
