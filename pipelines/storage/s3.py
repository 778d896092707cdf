"""S3 and the stores that speak its protocol, with boto3's usual credentials and `AWS_ENDPOINT_URL`."""

import contextlib
import functools
import io
import os
import zlib
from datetime import datetime
from typing import Any, BinaryIO
from xml.etree import ElementTree

import boto3
import urllib3
from boto3.s3.transfer import TransferConfig
from botocore import exceptions as errors
from botocore.config import Config

from recprep.pipelines.storage.base import File
from recprep.pipelines.storage.names import ListedFiles, PageRequest
from recprep.pipelines.storage.objects import UPLOAD_CHUNK, ObjectStore, Version, split

_LARGEST_REQUEST = 4 << 30  # Only a larger file goes in parts, which a killed writer would leave behind unseen.
_CHECKSUM = "recprep-crc32"  # Under SSE-KMS the same bytes get another ETag each time that they are written.
_LOGIN = "no valid credentials: run `aws configure`, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
_BROKEN = (
    errors.ConnectionError,
    errors.HTTPClientError,
    errors.IncompleteReadError,
    errors.FlexibleChecksumError,
    urllib3.exceptions.HTTPError,
)


class S3FileSystem(ObjectStore):
    name = "S3"

    def _head(self, path: str) -> Version:
        found = _client().head_object(**_place(path))
        checksum = found["Metadata"].get(_CHECKSUM, found["ETag"])
        return Version(_file(path, found["ContentLength"], found), found["ETag"], checksum)

    def _get(self, path: str, span: range | None, tag: Any) -> bytes:
        part = span and f"bytes={span.start}-{span.stop - 1}"
        return _client().get_object(**_place(path, Range=part, IfMatch=tag))["Body"].read()

    def _put(self, path: str, content: BinaryIO) -> None:
        about = {"Metadata": {_CHECKSUM: _checksum(content)}}
        size, _ = content.seek(0, io.SEEK_END), content.seek(0)
        if size < _LARGEST_REQUEST:
            _client().put_object(Body=content, **about, **_place(path))
            return
        with open(content.fileno(), "rb", closefd=False) as lent:  # boto3 closes it, and a retry needs it again.
            lent.seek(0)
            _client().upload_fileobj(lent, ExtraArgs=about, Config=_transfers(), **_place(path))

    def _list(self, folder: str, delimiter: str | None, page: PageRequest) -> ListedFiles:
        bucket, prefix = split(folder)
        start = split(page.start)[1] if page.start and not page.token else None
        options = _given(Delimiter=delimiter, StartAfter=start, ContinuationToken=page.token, MaxKeys=page.limit)
        found = _client().list_objects_v2(Bucket=bucket, Prefix=prefix, **options)
        files = [_file(f"s3://{bucket}/{each['Key']}", each["Size"], each) for each in found.get("Contents", ())]
        folders = [f"s3://{bucket}/{each['Prefix']}" for each in found.get("CommonPrefixes", ())]
        return ListedFiles(files, folders, found.get("NextContinuationToken"))

    def _copy(self, source: str, target: str) -> None:
        _client().copy(_place(source), Config=_transfers(), **_place(target))

    def _delete(self, path: str, tag: Any) -> None:
        _client().delete_object(**_place(path, IfMatch=tag))

    def _status(self, error: Exception) -> tuple[int, str] | None:
        if isinstance(error, errors.ClientError):
            again = error.response["Error"].get("Code") in ("RequestTimeout", "ConditionalRequestConflict")
            return 503 if again else error.response["ResponseMetadata"]["HTTPStatusCode"], str(error)
        if isinstance(error, errors.NoCredentialsError | errors.PartialCredentialsError):
            return 401, _LOGIN
        if isinstance(error, _BROKEN):
            return 503, str(error)
        return (400, str(error)) if isinstance(error, errors.BotoCoreError) else None


def _checksum(content: BinaryIO) -> str:
    content.seek(0)
    checksum = 0
    while chunk := content.read(1 << 20):
        checksum = zlib.crc32(chunk, checksum)
    return f"{checksum:08x}"


def _given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value}


def _place(path: str, **more: Any) -> dict[str, Any]:
    bucket, name = split(path)
    return {"Bucket": bucket, "Key": name} | _given(**more)


def _file(path: str, size: int, found: dict[str, Any]) -> File:
    # Some stores list fractions of a second, which the answer about one object cannot hold.
    return File(path, size, float(int(found["LastModified"].timestamp())))


def _transfers() -> TransferConfig:
    return TransferConfig(multipart_threshold=_LARGEST_REQUEST, multipart_chunksize=UPLOAD_CHUNK, use_threads=False)


def _client() -> Any:
    return _connect(os.getpid(), os.environ.get("AWS_ENDPOINT_URL"))


@functools.cache
def _connect(_process: int, _endpoint: str | None) -> Any:
    """A forked process must not share its parent's connections. boto3's own retries give up early in an outage."""
    client = boto3.Session().client("s3", config=Config(retries={"total_max_attempts": 1}, max_pool_connections=64))
    client.meta.events.register("before-parse.s3.ListObjectsV2", _parse_contents)
    return client


def _parse_contents(response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: Any) -> None:
    """Takes the objects out of a listing, which boto3 parses six times as slowly. It gets any unusual reply whole."""
    with contextlib.suppress(ElementTree.ParseError, ValueError):
        root = ElementTree.fromstring(response_dict["body"])
        namespace = root.tag.removesuffix("ListBucketResult")
        contents, key, size, modified = (namespace + name for name in ("Contents", "Key", "Size", "LastModified"))
        objects = [
            {
                "Key": each.findtext(key),
                "Size": int(each.findtext(size, "")),
                "LastModified": datetime.fromisoformat(each.findtext(modified, "")),
            }
            for each in root
            if each.tag == contents
        ]
        if objects:
            root[:] = [each for each in root if each.tag != contents]
            response_dict["body"] = ElementTree.tostring(root)
            customized_response_dict["Contents"] = objects
