"""Converts what an EasyRec config's features say about the data: which cells are lists, and simple operations."""

from typing import Any

from recprep.schemas.features import VARIABLE
from recprep.schemas.names import expand
from recprep.tools.init.convert.text_proto import Message
from recprep.tools.init.draft import Draft

_LISTS = ("TagFeature", "SequenceFeature")


def convert(pipeline: Message, draft: Draft) -> list[str]:
    """Refines the draft's fields and adds `preprocess`. Returns what was not carried over."""
    groups = pipeline.messages("feature_config")
    features = pipeline.messages("feature_configs") + [each for group in groups for each in group.messages("features")]
    fields = {entry["input_name"]: entry for entry in draft.config["input_fields"]}
    outcomes = {*draft.config["tasks"], draft.config.get("sample_weight")}
    chains: dict[str, list[Any]] = {}
    used, lost, keys = set(outcomes), [], dict.fromkeys(key for group in groups for key in group.settings)
    for feature in features:
        inputs, feature_type = feature.texts("input_names"), feature.text("feature_type", "IdFeature")
        shared = [name for each in feature.texts("shared_names") for name in expand(each)]
        names = [name for name in inputs + shared if name in fields and name not in outcomes]
        used.update(names)
        simple = feature_type in ("IdFeature", "RawFeature", *_LISTS) and len(inputs) == 1
        if not simple or feature.text("kv_separator") or not chains.keys().isdisjoint(names):
            lost.append(f"the {feature_type} of {', '.join(inputs)} (its fields are still read)")
            continue
        changes, chain = _describe(feature, feature_type)
        for name in names:
            fields[name] |= changes
            chains[name] = chain
        keys |= dict.fromkeys(feature.settings)
    unused = [name for name in fields if name not in used] if features else []
    preprocess = {"features": {name: chain for name, chain in chains.items() if chain}, "drop_features": unused}
    draft.config["preprocess"] = {key: value for key, value in preprocess.items() if value}
    draft.comments["preprocess", "drop_features"] = "no feature of the EasyRec config uses these"
    if any("hash" in operation for chain in chains.values() for operation in chain):
        draft.notes.append("Hashed ids differ from EasyRec's, so embeddings that it trained do not fit them.")
    return lost + [f"in features: {', '.join(keys)}"] * bool(keys)


def _describe(feature: Message, feature_type: str) -> tuple[dict[str, Any], list[Any]]:
    """What a feature changes in its field's declaration, and its operations."""
    changes: dict[str, Any] = {}
    chain: list[Any] = []
    separator = feature.text("separator", "|")
    if feature_type in _LISTS:
        changes |= {"input_dim": VARIABLE, "separator": separator}
    if "RawFeature" in (feature_type, feature.text("sub_feature_type")):
        changes["input_type"] = "FLOAT"
        if (length := int(feature.text("raw_input_dim", "1"))) > 1 and feature_type not in _LISTS:
            changes |= {"input_dim": length, "separator": separator}
        low, high = float(feature.text("min_val", "0")), float(feature.text("max_val", "0"))
        boundaries = sorted(set(map(float, feature.texts("boundaries"))))
        if boundaries:  # EasyRec scales first, so its boundaries lie on the scaled values.
            unscaled = [low + each * (high - low) if high > low else each for each in boundaries]
            chain = [{"bucketize": {"boundaries": unscaled}}]
        elif high > low:
            chain = [{"clip": {"min": low, "max": high}}, "min_max"]
    elif buckets := int(feature.text("hash_bucket_size", "0")):
        chain = [{"hash": {"buckets": buckets}}]
    elif int(feature.text("num_buckets", "0")):
        changes["input_type"] = "INT64"
    elif feature.texts("vocab_list") + feature.texts("vocab_file"):
        chain = ["vocabulary"]
    return changes, chain
