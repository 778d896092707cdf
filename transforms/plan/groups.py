"""`groups`: how a group is stored."""

from collections.abc import Mapping, Sequence

from recprep.schemas.config import Config
from recprep.schemas.errors import ConfigError
from recprep.schemas.features import GROUP, GROUP_MASK, Groups
from recprep.transforms.core.ancestry import features_of, needs
from recprep.transforms.core.column import Column
from recprep.transforms.plan.serving import ServingPlan


def stored_groups(
    config: Config, features: Mapping[str, Column], others: Mapping[str, Column], serving: ServingPlan
) -> Groups | None:
    """`others` are the stored columns that are no features."""
    if not config.groups:
        return None
    if clash := {GROUP, GROUP_MASK} & {*features, *config.tasks}:
        raise ConfigError(f"groups: it needs the name {min(clash)!r}; rename or drop the feature")
    if not (size := config.groups.size):
        return Groups()
    context, _ = features_of(features, _context_fields(serving))
    for name, column in {**features, **others}.items():
        if column.type.ragged and name not in context:
            raise ConfigError(
                f"groups.size: {name!r} is a list of any length, so candidates cannot stand side by side. Give it a "
                "`sequence`, or if a request has it once, list its fields in `serving.context`"
            )
    return Groups(size=size, context=context)


def _context_fields(serving: ServingPlan) -> Sequence[str]:
    """Those that a request has once, and those that stored tables give for them."""
    fields = set(serving.context)
    for join in serving.joins:
        if all(needs(key) <= fields for key, _ in join.lookup.keys):
            fields |= join.lookup.fields.keys()
    return sorted(fields)
