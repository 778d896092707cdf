"""Where this machine finds the files that a table's metadata names."""

import os
import re

from recprep.schemas.errors import ConfigError, DataError

MOUNTS = "RECPREP_MOUNTS"
_READ = ("s3", "gs", "azfs")


def local(location: str) -> str:
    """A location as Hadoop spells it, as `storage` does.

    >>> local("file:/logs"), local("s3a://bucket/logs")
    ('/logs', 's3://bucket/logs')
    """
    location = _without_file_scheme(location)
    for prefix, folder in _mounts():
        if f"{location}/".startswith(f"{prefix}/"):
            return f"{folder}/{location[len(prefix) :].lstrip('/')}".rstrip("/")
    location = re.sub(r"^s3[an]://", "s3://", location)
    if (system := re.match(r"(\w+):(//[^/]*|(?=/))", location)) and system[1] not in _READ:
        raise DataError(
            f"The table has its files at {location}, and recprep does not read {system[1]}. Mount that file system, "
            f"and say where with the environment variable {MOUNTS}='{system[0]}=/its/mount/point'"
        )
    return location


def _without_file_scheme(location: str) -> str:
    return re.sub(r"^file:/*", "/", location)


def _mounts() -> list[tuple[str, str]]:
    """Each location with the folder that stands for it, the longest first."""
    mounts = []
    for entry in filter(None, os.environ.get(MOUNTS, "").split(",")):
        prefix, _, folder = entry.strip().partition("=")
        if not (prefix and folder):
            raise ConfigError(f"{MOUNTS}: write {entry!r} as LOCATION=FOLDER, such as hdfs://namenode:8020=/mnt/hdfs")
        folder = folder if "://" in folder else os.path.abspath(folder)
        mounts.append((_without_file_scheme(prefix).rstrip("/"), folder.rstrip("/")))
    return sorted(mounts, reverse=True)
