"""Google Cloud Storage, with Application Default Credentials."""

import functools
import io
import os
from datetime import datetime
from typing import Any, BinaryIO

import requests
import urllib3
from google.api_core import exceptions as api_errors
from google.auth import exceptions as auth_errors
from google.cloud.storage import Blob, Client
from google.cloud.storage import exceptions as transfer_errors

from recprep.pipelines.storage.base import CONNECTIONS, File
from recprep.pipelines.storage.names import ListedFiles, PageRequest
from recprep.pipelines.storage.objects import UPLOAD_CHUNK, ObjectStore, Version, split

_LISTED_FIELDS = "items(name,size,updated),prefixes,nextPageToken"
_LOGIN = "no valid credentials: run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS"
_BROKEN = (
    requests.RequestException,
    urllib3.exceptions.HTTPError,
    auth_errors.TransportError,
    transfer_errors.DataCorruption,
)


class GcsFileSystem(ObjectStore):
    name = "Cloud Storage"

    def _head(self, path: str) -> Version:
        (blob := _blob(path)).reload(retry=None)
        return Version(File(path, blob.size, blob.updated.timestamp()), blob.generation, blob.crc32c)

    def _get(self, path: str, span: range | None, tag: Any) -> bytes:
        # The stored checksum is of the whole object.
        part = {"start": span.start, "end": span.stop - 1, "checksum": None} if span else {}
        return _blob(path, generation=tag).download_as_bytes(raw_download=True, retry=None, **part)

    def _put(self, path: str, content: BinaryIO) -> None:
        blob, size = _blob(path, chunk_size=UPLOAD_CHUNK), content.seek(0, io.SEEK_END)
        blob.upload_from_file(content, rewind=True, size=size, checksum="crc32c", retry=None)

    def _list(self, folder: str, delimiter: str | None, page: PageRequest) -> ListedFiles:
        bucket, prefix = split(folder)
        blobs = _client().list_blobs(
            bucket,
            prefix=prefix,
            delimiter=delimiter,
            start_offset=page.start and split(page.start)[1],
            page_token=page.token,
            page_size=page.limit,
            fields=_LISTED_FIELDS,
            retry=None,
        )
        blobs.item_to_value = lambda _, item: _listed_file(bucket, item)  # A `Blob` for each takes five times as long.
        files = list(next(blobs.pages))
        return ListedFiles(files, [f"gs://{bucket}/{below}" for below in blobs.prefixes], blobs.next_page_token)

    def _copy(self, source: str, target: str) -> None:
        token = None
        while token := _blob(target).rewrite(_blob(source), token, retry=None)[0]:
            pass

    def _delete(self, path: str, tag: Any) -> None:
        _blob(path).delete(if_generation_match=tag, retry=None)

    def _status(self, error: Exception) -> tuple[int, str] | None:
        if isinstance(error, api_errors.GoogleAPICallError):
            return error.code or 400, error.message
        if isinstance(error, transfer_errors.InvalidResponse):
            return error.response.status_code, str(error)
        if isinstance(error, _BROKEN) or getattr(error, "retryable", False):
            return 503, str(error)
        return (401, _LOGIN) if isinstance(error, auth_errors.GoogleAuthError) else None


def _blob(path: str, **options: Any) -> Blob:
    bucket, name = split(path)
    return _client().bucket(bucket).blob(name, **options)


def _listed_file(bucket: str, item: dict[str, str]) -> File:
    return File(f"gs://{bucket}/{item['name']}", int(item["size"]), datetime.fromisoformat(item["updated"]).timestamp())


def _client() -> Client:
    return _connect(os.getpid(), os.environ.get("STORAGE_EMULATOR_HOST"))


@functools.cache
def _connect(_process: int, emulator: str | None) -> Client:
    """A forked process must not share its parent's connections."""
    client = Client.create_anonymous_client() if emulator else Client(project=None)
    for adapter in client._http.adapters.values():  # By default a session keeps only ten connections open.
        adapter.init_poolmanager(CONNECTIONS, CONNECTIONS)
    return client
