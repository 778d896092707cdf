import inspect

import apache_beam as beam
import pytest

from recprep.pipelines.job import graph
from recprep.pipelines.sampling.stage import add_sampling_tables


@pytest.fixture(autouse=True, scope="package")
def with_sampling_stage():
    build = graph.build

    def wrapped(job, units, fit):
        fitting, signals = graph.FitStatistics, []

        @beam.ptransform_fn
        def Watched(rows, job):
            signals.append(rows | fitting(job))
            return signals[0]

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(graph, "FitStatistics", Watched)
            build(job, units, fit)
        add_sampling_tables(job, units.pipeline, beam.pvalue.AsList(signals[0]) if signals else None)

    with pytest.MonkeyPatch.context() as patch:
        if "add_sampling_tables" not in inspect.getsource(graph):
            patch.setattr(graph, "build", wrapped)
        yield
