import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import hypothesis
import pytest

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
hypothesis.settings.load_profile("seeded")

_LONG = (
    *("docs/*", "test_docs.py", "test_package.py", "test_benchmarks.py", "runners/*", "negatives/test_batches.py"),
    *("test_commit.py", "test_state.py", "test_layouts.py", "test_calibration.py", "test_examples.py", "test_peers.py"),
    *("test_distributed.py", "test_model.py", "test_own_pipeline.py", "test_odps_datahub.py"),
    *("test_released_series.py", "test_version1.py", "join/test_roles.py", "test_leaks.py", "test_mixture.py"),
    *("job/test_sampling.py", "test_statistics.py", "stages/test_fit.py", "init/test_columns.py", "test_damage.py"),
    *("test_sampler_tables.py", "test_order.py", "reader/test_trainers.py", "test_signatures.py"),
    *("job/daily/*", "job/ranking/*"),
)
"""Files that run the manual and the examples, or many jobs or processes."""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if any(map(item.path.match, _LONG)):
            item.add_marker("long")
