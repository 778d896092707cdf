"""A dataset's vocabularies, and whether two datasets mean the same by their values. It imports no TensorFlow."""

import os
from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from recprep.pipelines import storage
from recprep.pipelines.dataset import fit_files
from recprep.pipelines.dataset.chains import differing_chains, recorded_chains
from recprep.pipelines.dataset.folder import locate, read_manifest
from recprep.schemas.errors import ConfigError, DatasetError
from recprep.schemas.manifest import Manifest
from recprep.schemas.names import suggest


def vocabulary(folder: str | os.PathLike[str], feature: str) -> pa.Table:
    """A feature's vocabulary as a table of `token`, `id` and `count`, by id.

    Tokens are strings or integers, as they were read; bytes where they are not UTF-8. `count` is over the train rows of
    the dataset and of all that it continues.
    """
    folder = locate(folder)
    manifest = read_manifest(folder)
    chains, statistics = recorded_chains(manifest.config), fit_files.checked_statistics(folder, manifest)

    def entry(name: str) -> str | None:
        for position, (operation, options) in reversed(list(enumerate(chains.get(name, ())))):
            if operation == "vocabulary":
                own = f"{options['shared']}:shared" if "shared" in options else f"{name}:{position}"
                return entry(options["of"]) if "of" in options else own
        return None

    if not (found := entry(feature)):
        raise ConfigError(f"feature: {feature!r} has no vocabulary.{suggest(feature, filter(entry, chains))}")
    rows = fit_files.read_vocabulary(storage.join(folder, fit_files.FIT_FOLDER), statistics[found])
    tokens, recipe = rows["token"], statistics[found]["recipes"][0]
    try:
        is_text = " bytes[" in recipe.partition(" > ")[0] and not any(
            f" > {each} " in recipe for each in ("cross", "hash")
        )
        tokens = tokens.cast(pa.string()).cast(pa.string() if is_text else pa.int64())
    except pa.ArrowInvalid:
        pass
    return pa.table({"token": tokens, "id": rows["id"], "count": rows["count"]})


def require_same_meanings(earlier: tuple[str, Manifest], later: tuple[str, Manifest]) -> None:
    """Refuses two datasets, each a folder and its manifest, unless a model of the later can read the earlier."""
    (old_folder, old), (new_folder, new) = earlier, later

    def refuse(name: str, reason: str) -> DatasetError:
        return DatasetError(
            f"{old_folder} and {new_folder} disagree on {name!r}: {reason}. "
            "List days oldest first, and write each with --continue-from the one before."
        )

    for name, before, after in differing_chains(old, new):
        raise refuse(name, f"its operations are {before} and {after}")
    if not old.fit_digest or old.fit_digest in (new.fit_digest, *new.continues):
        return
    statistics = fit_files.checked_statistics(*later)
    for entry, was in fit_files.checked_statistics(*earlier).items():
        name, now = entry.rpartition(":")[0] or entry, statistics.get(entry, was)
        if "tokens" in was and "tokens" in now:
            if moved := moved_tokens((old_folder, was), (new_folder, now)):
                raise refuse(name, f"{moved:,} of its {was['tokens']:,} tokens have other ids")
        elif {**was, "recipes": None} != {**now, "recipes": None}:
            raise refuse(name, "its statistics were fitted apart")


def moved_tokens(earlier: tuple[str, Mapping[str, Any]], later: tuple[str, Mapping[str, Any]]) -> int:
    """How many tokens of a dataset's entry lost their id. One that was erased, and whose id stays unused, has not."""
    if earlier[1]["digest"] == later[1]["digest"]:
        return 0
    was, now = (
        fit_files.read_vocabulary(storage.join(at, fit_files.FIT_FOLDER), each) for at, each in (earlier, later)
    )
    ids = now["id"].take(pc.index_in(was["token"], now["token"]))
    unused = pc.and_(pc.invert(pc.is_in(was["id"], now["id"])), pc.less(was["id"], later[1].get("next_id", 0)))
    return len(was) - pc.equal(was["id"], ids).true_count - pc.and_(unused, ids.is_null()).true_count
