"""`--score-from`: what a job takes from the dataset whose model will score its rows."""

from recprep.pipelines.dataset.lineage import require_current
from recprep.pipelines.dataset.meanings import Dataset, changes
from recprep.pipelines.job.state import fitting_state
from recprep.pipelines.stages.state.index import INDEX, State
from recprep.schemas.definitions import Definitions, same_entries
from recprep.schemas.errors import ConfigError
from recprep.transforms.plan import Plan

FLAG = "--score-from"


def has_state(dataset: Dataset) -> bool:
    return INDEX in dataset.manifest.files


def past_of(dataset: Dataset, plan: Plan, definitions: Definitions) -> State:
    """The state that the rows are joined with. Refuses features that the dataset's model would misread."""
    require_current([(dataset.folder, dataset.manifest)])
    for name, difference in changes(dataset.definitions, definitions, same_entries, splits=False):
        raise ConfigError(f"{FLAG}: {name!r} has changed: {difference.between(dataset.folder, 'the config')}")
    timed = [lookup for lookup in plan.logs[None].lookups if lookup.timed] if plan.logs else []
    if timed and has_state(dataset):
        state = State.of_dataset(dataset.folder)
        if "" in state.logs:
            return fitting_state(state, plan, dataset.definitions, definitions)
    for lookup in (each for each in timed if not each.table or plan.config.tables[each.table].keep_state):
        raise ConfigError(
            f"{FLAG}: {lookup.key} needs earlier events, and {dataset.folder} did not keep them. Write it again with "
            "`keep_state: true`"
        )
    return State()
