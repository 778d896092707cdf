"""What the negative sampler of an earlier dataset means for a job that continues it, or applies its fit."""

from recprep.pipelines.dataset.meanings import Dataset, changes
from recprep.pipelines.stages.sampler.earlier import HELD_OUT_INDEX, EarlierSampler, HeldOut
from recprep.schemas.config import Config
from recprep.schemas.definitions import Definitions, same_entries
from recprep.schemas.manifest import Manifest
from recprep.schemas.sampler import INDEX, INDEX_VERSION, SamplerIndex
from recprep.transforms.plan import Plan
from recprep.transforms.plan.sampler import SamplerPlan


def with_earlier_inclusion(config: Config, earlier: Manifest) -> Config:
    """A series whose vocabularies have left the item table out, as in earlier releases, does so until told otherwise.

    The table's tokens could fill a `capacity` that was chosen for those of the rows.
    """
    sampler, stored = config.negative_sampler, earlier.config.get("negative_sampler")
    if not sampler or not stored or stored.get("include_items") or "include_items" in sampler.model_fields_set:
        return config
    return config.model_copy(update={"negative_sampler": sampler.model_copy(update={"include_items": False})})


def find(dataset: Dataset, plan: Plan, definitions: Definitions, rebuilds: bool) -> EarlierSampler | None:
    """None if the job can have no use for it."""
    sampler, files = plan.sampler, dataset.manifest.files
    if not sampler or rebuilds or INDEX not in files:
        return None
    earlier = EarlierSampler(folder=dataset.folder)
    if sampler.config.has_edge_table and HELD_OUT_INDEX in files:
        earlier.held_out = HeldOut.model_validate_json(dataset.files.read(HELD_OUT_INDEX))
    if sampler.config.of_train_rows:
        index = SamplerIndex.model_validate_json(dataset.files.read(INDEX))
        earlier.misfit = _misfit(dataset, index, sampler, definitions)
        earlier.index = None if earlier.misfit else index
    return earlier if earlier.held_out.runs or sampler.config.of_train_rows else None


def _misfit(dataset: Dataset, index: SamplerIndex, sampler: SamplerPlan, definitions: Definitions) -> str | None:
    """Why the dataset's tables cannot stand in for today's."""
    stored = dataset.manifest.config["negative_sampler"]
    if index.version != INDEX_VERSION:
        return "know an item by another key"
    for key in ("item_id_field", "user_id_field"):
        if getattr(sampler.config, key) not in (None, stored.get(key)):
            return f"have another {key}"
    changed = {change.name for change in changes(dataset.definitions, definitions, same_entries, splits=False)}
    for name in sampler.features:
        if name in changed or name not in index.features.columns:
            return f"lack today's feature {name!r}"
    return None
