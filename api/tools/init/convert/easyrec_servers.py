"""EasyRec's inputs that name a server."""

import ast
import math
import re
from datetime import UTC, datetime
from typing import Any

from recprep.tools.init.convert.text_proto import Message
from recprep.tools.init.draft import Draft


def convert(pipeline: Message, draft: Draft) -> bool:
    """Whether the training input is such a one. Its credentials are left behind."""
    for kind, convert_one in {"kafka": _kafka, "hive": _hive, "datahub": _datahub}.items():
        for server in pipeline.messages(f"{kind}_train_input")[-1:]:
            convert_one(server, pipeline, draft)
            if pipeline.messages(f"{kind}_eval_input"):
                draft.notes.append(
                    f"{kind}_eval_input needs a job of its own, with --transform-from, or else `splits`."
                )
            return True
    if (paths := pipeline.settings.get("train_input_path", [""])[-1]) and str(paths).startswith("odps://"):
        _tables([path.strip() for path in pipeline.text("train_input_path").split(",")], 5, draft)
        if pipeline.text("eval_input_path"):
            draft.notes.append("eval_input_path needs a job of its own, with --transform-from, or else `splits`.")
        return True
    return False


def _tables(paths: list[str], depth: int, draft: Draft) -> None:
    """Each path is a table, in its first `depth` parts, and then one of its partitions."""
    tables, parts = (
        {"/".join(path.split("/")[:depth]) for path in paths},
        {tuple(path.split("/")[depth:]) for path in paths},
    )
    listed: dict[str, list[str]] = {}
    for name, _, value in sorted({each.partition("=") for part in parts for each in part}):
        listed.setdefault(name, []).append(value)
    if len(tables) > 1 or math.prod(map(len, listed.values())) != len(parts) or len(set(map(len, parts))) > 1:
        raise ValueError("train_input_path: one `inputs` with `partitions` cannot stand for these; give --data")
    draft.config |= {"inputs": tables.pop()} | ({"partitions": listed} if listed else {})


def _datahub(server: Message, pipeline: Message, draft: Draft) -> None:
    draft.config["inputs"] = f"datahub://{server.text('project')}/{server.text('topic')}"
    draft.notes.append("The key and DATAHUB_ENDPOINT go into the environment.")
    _start(server, draft)


def _kafka(server: Message, pipeline: Message, draft: Draft) -> None:
    draft.config["inputs"] = f"kafka://{server.text('server')}/{server.text('topic')}"
    if server.texts("config_global") + server.texts("config_topic"):
        draft.notes.append("Put the Kafka client's settings in the file that KCAT_CONFIG names.")
    _start(server, draft)


def _start(server: Message, draft: Draft) -> None:
    start: Any = server.text("offset_time")
    if offsets := server.text("offset_info"):
        try:
            start = {int(part): int(offset) for part, offset in ast.literal_eval(offsets).items()}
        except (AttributeError, SyntaxError, TypeError, ValueError):
            raise ValueError("offset_info must give each partition an offset, as in {'0': 10, '1': 20}") from None
    elif start.isdecimal():
        start = datetime.fromtimestamp(int(start), UTC).isoformat()
    elif start:
        start = re.sub(r"^(\d{4})(\d\d)(\d\d) ", r"\1-\2-\3T", start)
        draft.comments["", "stream"] = "EasyRec meant local time, and this is UTC: add your offset, such as +08:00"
    if start:
        draft.config["stream"] = {"from": start}


def _hive(server: Message, pipeline: Message, draft: Draft) -> None:
    names = pipeline.text("train_input_path") or server.text("table_name") or "TABLE"
    _tables([name.strip() for name in names.split(",")], 1, draft)
    database, _, table = draft.config["inputs"].rpartition(".")
    database = database or server.text("database", "default")
    draft.config["inputs"] = f"hive://{server.text('host')}:9083/{database}/{table}"
    draft.comments["", "inputs"] = "the metastore's address, which may differ from HiveServer2's"
