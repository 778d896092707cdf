"""Converts any of EasyRec's five samplers to the one `negative_sampler` section."""

from typing import Any

from recprep.tools.init.convert.text_proto import Message
from recprep.tools.init.draft import Draft

SAMPLERS: dict[str, dict[str, Any]] = {
    "negative_sampler": {},
    "negative_sampler_in_memory": {"distribution": "uniform", "replacement": False},
    "negative_sampler_v2": {},
    "hard_negative_sampler": {},
    "hard_negative_sampler_v2": {},
}
"""Each with the settings that its name implies."""

_PATHS = ("input_path", "item_input_path", "user_input_path", "pos_edge_input_path", "hard_neg_edge_input_path")


def convert(settings: Message, draft: Draft) -> list[str]:
    """Returns what was not carried over."""
    found = [(name, message) for name in SAMPLERS for message in settings.messages(name)]
    if not found:
        return []
    if len(found) > 1:
        raise ValueError(f"data_config has both {found[0][0]} and {found[1][0]}; keep one")
    ((name, message),) = found
    section: dict[str, Any] = {}
    for key in _PATHS:
        if paths := [path.strip() for path in message.text(key).split(",") if path.strip()]:
            section[key] = paths[0] if len(paths) == 1 else paths
    section |= {key: text for key in ("item_id_field", "user_id_field") if (text := message.text(key))}
    section["attr_fields"] = message.texts("attr_fields")
    if delimiter := message.text("attr_delimiter"):
        section["attr_delimiter"] = delimiter
    section |= {key: count for key in ("num_sample", "num_eval_sample") if (count := int(message.text(key, "0")))}
    if "hard_neg_edge_input_path" in section:
        section["num_hard_sample"] = int(message.text("num_hard_sample", "0"))
    draft.config["negative_sampler"] = section | SAMPLERS[name] | {"exclude": "batch", "layout": "appended"}
    draft.comments["negative_sampler", "exclude"] = "as in EasyRec; `row` draws from all items, and gives a mask"
    draft.comments["negative_sampler", "layout"] = "as in EasyRec; `separate` gives features named negatives/..."
    if name.endswith("_v2"):
        draft.notes.append(
            f"{name} draws by item weight here, as EasyRec documents it. EasyRec itself draws uniformly."
        )
    return [f"data_config.{name}.{key}" for key in message.settings]
