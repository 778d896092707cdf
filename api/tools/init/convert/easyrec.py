"""Converts the data side of an EasyRec pipeline config."""

from typing import Any

from recprep.schemas.config import Config
from recprep.schemas.formats import CRITEO_COLUMNS, resolve_input_type
from recprep.schemas.names import expand, suggest
from recprep.tools.init.convert import easyrec_features, easyrec_sampler, easyrec_servers
from recprep.tools.init.convert.text_proto import Message, parse
from recprep.tools.init.draft import Draft

_REASONS = {
    "num_epochs": "pass `epochs` to recprep.load",
    "drop_remainder": "pass `last_batch` to recprep.load",
    "shuffle_buffer_size": "the job shuffles globally",
    "n_data_batch_tfrecord": "each record's rows are counted",
    "data_compression_type": "told from the files",
    "selected_cols": "only RTP files need it",
}


def convert(text: str, data: str | None) -> Draft:
    pipeline = parse(text)
    if not (found := pipeline.messages("data_config")):
        raise ValueError("it has no data_config, so it is not an EasyRec pipeline config")
    settings = found[-1]
    draft = Draft(notes=["Converted from an EasyRec pipeline config. Relative paths start at this file's folder."])
    input_type = settings.text("input_type", "CSVInput")
    kind = resolve_input_type(input_type)["input_type"]
    if data or not easyrec_servers.convert(pipeline, draft):
        _convert_paths(pipeline, draft, data)
    draft.config["input_type"] = input_type
    _convert_format(settings, kind, draft)
    lost: list[str] = []
    declared = settings.messages("input_fields")
    fields = {name: (entry, message) for message in declared for name, entry in _fields(message, kind).items()}
    draft.config["input_fields"] = [entry for entry, _ in fields.values()]
    draft.config["tasks"] = _tasks(settings, {name: message for name, (_, message) in fields.items()}, lost)
    if weight := settings.text("sample_weight"):
        draft.config["sample_weight"] = weight
    lost += easyrec_features.convert(pipeline, draft)
    draft.config["global_batch_size"] = int(settings.text("batch_size", "32"))
    if settings.flag("ignore_error"):
        lost.append("data_config.ignore_error (a bad row stops the job, which names it; see ignore_data_errors)")
    if not settings.flag("shuffle", True):
        draft.config["output"] = {"shuffle": False}
    settings.texts("auto_expand_input_fields")  # Ranges always expand.
    lost += easyrec_sampler.convert(settings, draft)
    lost += [f"{key} of the field {name}" for name, (_, message) in fields.items() for key in message.settings]
    lost += [f"data_config.{key}" + (f" ({_REASONS[key]})" if key in _REASONS else "") for key in settings.settings]
    lost += [", ".join(pipeline.settings)] if pipeline.settings else []
    draft.notes += ["Not carried over:", *(f"- {each}" for each in lost)] if lost else []
    Config.parse(draft.config)
    return draft


def _convert_paths(pipeline: Message, draft: Draft, data: str | None) -> None:
    files: dict[str, list[str]] = {}
    patterns: dict[str, list[str]] = {}
    for split in ("train", "eval"):
        listed = [pipeline.text(f"{split}_input_path"), pipeline.text(f"parquet_{split}_input")]
        for binary in pipeline.messages(f"binary_{split}_input"):
            for key in (f"{kind}_path" for kind in CRITEO_COLUMNS):
                listed += (paths := binary.texts(key))
                patterns[key] = _unique(
                    patterns.get(key, []) + ["/".join(path.split("/")[-2:]) for path in _unique(paths)]
                )
        files[split] = _unique(listed)
    if data:
        draft.config["inputs"] = data
        return
    if not (inputs := _unique(files["train"] + files["eval"])):
        raise ValueError("it names no input files; give them with --data")
    draft.config["inputs"] = inputs[0] if len(inputs) == 1 else inputs
    if set(files["train"]) & set(files["eval"]):
        draft.notes.append("Training and evaluation read the same files, so there is one split.")
    elif files["eval"]:
        draft.config["splits"] = {"files": {split: paths for split, paths in files.items() if paths}}
    draft.config |= patterns


def _unique(comma_lists: list[str]) -> list[str]:
    return list(dict.fromkeys(path.strip() for each in comma_lists for path in each.split(",") if path.strip()))


def _convert_format(settings: Message, kind: str, draft: Draft) -> None:
    config, separator, header = draft.config, settings.text("separator", ","), settings.flag("with_header")
    if kind in ("csv", "rtp"):
        config |= {"separator": separator, "with_header": header}
    if kind == "rtp":
        config["rtp_separator"] = settings.text("rtp_separator", ";")
        if columns := settings.text("selected_cols"):
            config["selected_cols"] = columns
            if not columns.replace(",", "").replace(" ", "").isdecimal() and "odps://" not in str(config["inputs"]):
                draft.comments["", "selected_cols"] = "replace each name by its position in the table, from 0"


def _fields(message: Message, kind: str) -> dict[str, dict[str, Any]]:
    entry: dict[str, Any] = {"input_type": message.text("input_type", "STRING")}
    message.texts("input_dim")  # It has no effect in EasyRec, where input_shape is the length.
    if (length := int(message.text("input_shape", "1"))) != 1:
        entry["input_dim"] = length
    entry |= {key: value for key in ("default_val", "ignore_val") if (value := message.text(key))}
    fields = {name: {"input_name": name, **entry} for name in expand(message.text("input_name"))}
    for name in fields.keys() & CRITEO_COLUMNS["dense"] if kind == "criteo" else ():
        fields[name]["input_type"] = "FLOAT"  # The files hold floats, whatever the config says.
    return fields


def _tasks(settings: Message, fields: dict[str, Message], lost: list[str]) -> dict[str, dict[str, Any]]:
    tasks: dict[str, dict[str, Any]] = {}
    lengths, separators = settings.texts("label_dim"), settings.texts("label_sep")
    for index, name in enumerate(settings.texts("label_fields")):
        if name not in fields:
            raise ValueError(f"label_fields: {name!r} is not among the input_fields.{suggest(name, fields)}")
        task = tasks.setdefault(name, {})
        if index < len(lengths) and int(lengths[index]) > 1:
            task["label_dim"] = int(lengths[index])
            if index < len(separators) and separators[index]:
                task["label_sep"] = separators[index]
        if function := fields[name].text("user_define_fn"):
            reference = _function(function, fields[name].text("user_define_fn_path"))
            if fields[name].text("user_define_fn_res_type") or not reference:
                lost.append(
                    f"user_define_fn {function} of the label {name}, which is therefore UNCHANGED: "
                    f"write it with TensorFlow ops and name it in tasks.{name}.label_fn"
                )
            else:
                task["label_fn"] = reference
    for extra in settings.messages("extra_label_func"):
        name, function = extra.text("label_name"), extra.text("label_func")
        if reference := _function(function, ""):
            tasks[name] = {"derive": reference}
        else:
            lost.append(f"extra_label_func {function}: name it as module:function in tasks.{name}.derive")
    return tasks


def _function(dotted: str, path: str) -> str | None:
    """A function's name as a config gives it; None for what is code, or cannot be found."""
    parts = dotted.split(".")
    if not all(map(str.isidentifier, parts)):
        return None
    module = path or ".".join(["tensorflow", *parts[1:-1]] if parts[0] == "tf" else parts[:-1])
    return f"{module}:{parts[-1]}" if module else None
