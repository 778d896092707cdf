"""Makes a tiny job take the ways of a very large one: many units, crews, pages, rounds of merging and shared moves."""

from recprep.pipelines.job import output_folder
from recprep.pipelines.stages import phase
from recprep.pipelines.stages.fit import builtin, finish
from recprep.pipelines.stages.join import answer
from recprep.pipelines.stages.read import units
from recprep.pipelines.stages.shuffle import group, regroup


def sizes_of_a_large_job(unit_bytes):
    """Each as a module, a name and a value."""
    return [
        (units, "_MIN_BYTES", unit_bytes),
        (answer, "PART_BYTES", 2 * unit_bytes),
        (builtin, "_PART_BYTES", unit_bytes),
        (phase, "CREW", 2),
        (group, "FAN_IN", 2),
        (group, "_RUNS_A_PAGE", 2),
        (regroup, "_SMALL_JOB_BYTES", 0),
        (finish, "_TOKENS_A_FILE", 5),
        (output_folder, "_SHARE", 4),
    ]


def as_a_large_job(unit_bytes, set_value=setattr):
    for module, name, value in sizes_of_a_large_job(unit_bytes):
        set_value(module, name, value)
