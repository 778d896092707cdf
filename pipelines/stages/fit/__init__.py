"""The passes over the train split that fit statistics, before the main pass."""

import apache_beam as beam

from recprep.pipelines.runners.job import Job
from recprep.pipelines.stages.fit.builtin import fitting_pass
from recprep.pipelines.stages.phase import InTurn


@beam.ptransform_fn
def FitStatistics(read: beam.PCollection, job: Job) -> beam.PCollection:
    """Writes the fit into the job's folder."""
    for number in range(len(job.plan.passes)):
        read = read | f"Pass {number + 1}" >> InTurn(job, fitting_pass(job, number))
    if job.plan.function:
        from recprep.pipelines.stages.fit.user_function import FitFunction

        read = read | "preprocessing_fn" >> FitFunction(job)
    return read
