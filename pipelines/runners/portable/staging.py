"""How a job's wheel reaches the workers of a Flink or Spark cluster.

Beam's job server leaves it in a temporary folder of this machine, and the cluster opens that path on its own disks.
"""

from apache_beam.options.pipeline_options import FlinkRunnerOptions, PipelineOptions

from recprep.pipelines import storage
from recprep.pipelines.runners.failures import LaunchRefused

_JAR_FLAGS = {"FlinkRunner": "--flink_submit_uber_jar", "SparkRunner": "--spark_submit_uber_jar with --spark_rest_url"}


def arrange_staging(runner: str, options: PipelineOptions) -> None:
    """For a cluster of other machines. Flink's job goes as one jar that holds the wheel, unless a folder is named."""
    given = options.get_all_options()
    goes_in_a_jar = given["flink_submit_uber_jar" if runner == "FlinkRunner" else "spark_submit_uber_jar"]
    if runner not in _JAR_FLAGS or given["job_endpoint"] or goes_in_a_jar:
        return
    if not (folder := given["artifacts_dir"]) and runner == "FlinkRunner":
        options.view_as(FlinkRunnerOptions).flink_submit_uber_jar = True
    elif not folder or (storage.is_local(folder) and not given["shared_filesystem"]):
        raise LaunchRefused(
            f"--artifacts_dir: workers would look for the job's code in {folder or 'a temporary folder'}, which is on "
            "this machine. Give a URL, or a folder that they all mount and --shared_filesystem. Or pass "
            f"{_JAR_FLAGS[runner]}"
        )
