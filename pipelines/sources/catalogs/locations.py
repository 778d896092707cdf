"""Where this machine finds the files that a table's metadata names."""

import os
import re

from recprep.schemas.errors import ConfigError, DataError
from recprep.schemas.model import from_hadoop, resolve

MOUNTS = "RECPREP_MOUNTS"
_READ = ("s3", "gs", "azfs")


def local(location: str) -> str:
    """The path or URL that `storage` reads for a location."""
    location = from_hadoop(location)
    for prefix, folder in _mounts():
        if f"{location}/".startswith(f"{prefix}/"):
            return f"{folder}/{location[len(prefix) :].lstrip('/')}".rstrip("/")
    if (system := re.match(r"(\w+):(//[^/]*|(?=/))", location)) and system[1] not in _READ:
        raise DataError(
            f"The table has its files at {location}, and recprep does not read {system[1]}. Mount that file system, "
            f"and say where with the environment variable {MOUNTS}='{system[0]}=/its/mount/point'"
        )
    return location


def _mounts() -> list[tuple[str, str]]:
    """Each location with the folder that stands for it, the longest first."""
    mounts = []
    for entry in filter(None, os.environ.get(MOUNTS, "").split(",")):
        prefix, _, folder = entry.strip().partition("=")
        if not (prefix and folder):
            raise ConfigError(f"{MOUNTS}: write {entry!r} as LOCATION=FOLDER, such as hdfs://namenode:8020=/mnt/hdfs")
        mounts.append((from_hadoop(prefix).rstrip("/"), resolve(folder, "").rstrip("/")))
    return sorted(mounts, reverse=True)
