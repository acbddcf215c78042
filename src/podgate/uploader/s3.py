"""An archive in an S3 bucket."""

import contextlib
import hashlib
import io
import itertools
import os
import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    IncompleteReadError,
    ReadTimeoutError,
    ResponseStreamingError,
)

from podgate.agent.archive.hashing import in_parallel
from podgate.agent.archive.store import (
    MARKER,
    MARKER_TEXT,
    UNLIMITED,
    About,
    Item,
    Listed,
    Missing,
    Spec,
    Store,
)
from podgate.agent.files import CHUNK
from podgate.agent.grouping import overlapped
from podgate.agent.protocol import AgentError
from podgate.agent.work import Meter
from podgate.uploader import buckets
from podgate.uploader.buckets import status_of

PART_BYTES, MOST_PARTS, PARTS_AT_ONCE = 32 << 20, 10_000, 8
# A file is read in ranges, some ahead, since one connection is slower than a pod's line.
RANGE_BYTES, RANGES_AT_ONCE = 4 << 20, 3
# botocore waits longer before each, and about two minutes in all. A look before a gate gives up sooner.
ATTEMPTS, QUICK_ATTEMPTS = 16, 3
UNFINISHED = "?uploadId="


class S3Store(Store):
    capacity = UNLIMITED
    readers = 3

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.takes_secrets = spec.get("takes_secrets", False)
        self._spec, self._url = spec, spec["url"]
        self._bucket, path = buckets.split(self._url)
        self._root = os.path.join(path, "")
        with buckets.explained(self._url):
            self._client = buckets.client_for(spec, ATTEMPTS)
        self._parts = ThreadPoolExecutor(PARTS_AT_ONCE)
        self._unless_taken = {"IfNoneMatch": "*"}

    def about(self) -> About:
        """Writing is tried on the marker, which a stranger then tries to read."""
        with buckets.explained(self._url):
            client = buckets.client_for(self._spec, QUICK_ATTEMPTS)
            # First, since some services make a bucket that is written to, however it was misspelt.
            found = client.list_objects_v2(Bucket=self._bucket, Prefix=self._root, MaxKeys=1).get("Contents")
            if self._spec.get("writing"):
                client.put_object(**self._at(MARKER), Body=MARKER_TEXT.encode())
                client.get_object(**self._at(MARKER))["Body"].read()
                found = [self._at(MARKER)]
            public = False
            with contextlib.suppress(ClientError):
                stranger = buckets.client_for(self._spec, QUICK_ATTEMPTS, signed=False)
                public = bool(found and stranger.head_object(Bucket=self._bucket, Key=found[0]["Key"]))
        return About(exists=bool(found), public=public, free_bytes=None, limit="", machine=None, device=None)

    def prepare(self) -> None:
        """A bucket is never created: its region, its lifecycle and who may read it are its owner's to choose."""
        with buckets.explained(self._url):
            self._client.put_object(**self._at(MARKER), Body=MARKER_TEXT.encode())

    def listing(self) -> dict[str, Listed]:
        with buckets.explained(self._url):
            found = buckets.listed(self._client, self._bucket, self._root)
            names = {one["Key"][len(self._root) :]: Listed(size=one["Size"]) for one in found}
        names.pop(MARKER, None)
        return names

    def claim(self, name: str) -> str:
        with buckets.explained(self._url):
            noted = (self._head(name) or {}).get("Metadata", {})
        return {key.lower(): value for key, value in noted.items()}.get("sha256") or super().claim(name)

    def put(self, items: Sequence[Item], meter: Meter) -> None:
        with buckets.explained(self._url), ThreadPoolExecutor(PARTS_AT_ONCE) as pool:
            list(pool.map(lambda item: self._put(item, meter), items))

    def read(self, name: str, start: int = 0) -> Generator[bytes, None, None]:
        with buckets.explained(self._url):
            first, size = self._range(name, start)
            yield first
            rest = range(start + RANGE_BYTES, size, RANGE_BYTES)
            with contextlib.closing(
                overlapped(lambda at: self._range(name, at)[0], rest, RANGES_AT_ONCE)
            ) as ranges:
                yield from ranges

    def remove(self, names: Sequence[str]) -> None:
        """One by one, since RunPod has no DeleteObjects."""

        def one(name: str) -> None:
            key, _, upload = name.partition(UNFINISHED)
            if upload:
                self._abort(key, upload)
            else:
                self._client.delete_object(**self._at(name))

        with buckets.explained(self._url):
            in_parallel(one, names, lambda _: PART_BYTES, PARTS_AT_ONCE)

    def unfinished(self) -> dict[str, float]:
        """One whose start the service does not tell counts from its last part."""
        found = {}
        with buckets.explained(self._url):
            for upload in self._uploads(""):
                name, begun = upload["Key"][len(self._root) :], upload.get("Initiated")
                times = [part["LastModified"] for part in self._parts_of(name, upload["UploadId"])]
                last = max(filter(None, [begun, *times]), default=None)
                found[name + UNFINISHED + upload["UploadId"]] = last.timestamp() if last else time.time()
        return found

    def _at(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._root + name}

    def _head(self, name: str) -> dict[str, Any] | None:
        try:
            return dict(self._client.head_object(**self._at(name)))
        except ClientError as error:
            if status_of(error) == 404:
                return None
            raise

    def _range(self, name: str, start: int) -> tuple[bytes, int]:
        """With the size of the whole. botocore repeats a request, but not one whose answer breaks off."""
        for attempt in itertools.count(1):
            try:
                reply = self._client.get_object(
                    **self._at(name), Range=f"bytes={start}-{start + RANGE_BYTES - 1}"
                )
                if (
                    reply.get("ContentType") == "httpd/unix-directory"
                ):  # A service that lies on a file system.
                    raise Missing(name)
                data = reply["Body"].read()
                if "ContentRange" not in reply:  # It has ignored the range.
                    return data[start:], 0
                return data, int(reply["ContentRange"].rpartition("/")[2])
            except ClientError as error:
                if status_of(error) == 416:  # It ends before that.
                    break
                if error.response["Error"].get("Code") == "NoSuchKey":
                    raise Missing(name) from None
                raise
            except (IncompleteReadError, ResponseStreamingError, ReadTimeoutError):
                if attempt == ATTEMPTS:
                    raise
        return b"", 0

    def _put(self, item: Item, meter: Meter) -> None:
        noted = {"sha256": item.sha256} if item.sha256 else {}
        if self._head(item.name):
            meter.add(item.size)
        elif item.size <= PART_BYTES:
            with Part(item, 0, item.size) as body:
                self._create("put_object", item, Body=body, ContentLength=item.size, Metadata=noted)
            meter.add(item.size)
        else:
            self._put_in_parts(item, noted, meter)

    def _put_in_parts(self, item: Item, noted: dict[str, str], meter: Meter) -> None:
        """The size of the parts follows from the file's alone, as R2 wants them equal also after a kill."""
        size = PART_BYTES * -(-item.size // (PART_BYTES * MOST_PARTS))
        starts, at = dict(enumerate(range(0, item.size, size), 1)), self._at(item.name)
        upload, sent = self._resumed(item, starts, size)
        upload = upload or self._client.create_multipart_upload(**at, Metadata=noted)["UploadId"]

        def send(number: int) -> dict[str, object]:
            with Part(item, starts[number], size) as body:
                told = {"UploadId": upload, "PartNumber": number, "ContentLength": body.size}
                tag = sent.get(number) or self._client.upload_part(**at, **told, Body=body)["ETag"]
            meter.add(body.size)
            return {"PartNumber": number, "ETag": tag}

        try:
            whole = {"Parts": list(self._parts.map(send, starts))}
            self._create("complete_multipart_upload", item, UploadId=upload, MultipartUpload=whole)
        except (ClientError, BotoCoreError):
            # Completing can time out and still succeed, and its next try then finds no upload.
            if not self._head(item.name):
                raise
        finally:
            with contextlib.suppress(ClientError, BotoCoreError):  # Parts that are left take room.
                self._abort(item.name, upload)

    def _resumed(self, item: Item, starts: dict[int, int], size: int) -> tuple[str | None, dict[int, str]]:
        """An upload that a kill has left of these very bytes, and its parts. Others of that name are given up."""

        def is_ours(part: dict[str, Any]) -> bool:
            digest = hashlib.md5(usedforsecurity=False)
            with Part(item, starts.get(part["PartNumber"], item.size), size) as body:
                while chunk := body.read(CHUNK):
                    digest.update(chunk)
            return bool(part["ETag"].strip('"') == digest.hexdigest())

        found: tuple[str | None, dict[int, str]] = None, {}
        with contextlib.suppress(ClientError):  # Keys that may not list uploads still may send.
            for upload in [
                one["UploadId"] for one in self._uploads(item.name) if one["Key"] == self._root + item.name
            ]:
                parts = self._parts_of(item.name, upload)
                if not found[0] and parts and all(self._parts.map(is_ours, parts)):
                    found = upload, {part["PartNumber"]: part["ETag"] for part in parts}
                else:
                    self._abort(item.name, upload)
        return found

    def _uploads(self, start: str) -> Iterator[dict[str, Any]]:
        pages = self._client.get_paginator("list_multipart_uploads")
        for page in pages.paginate(Bucket=self._bucket, Prefix=self._root + start):
            yield from page.get("Uploads", ())

    def _parts_of(self, name: str, upload: str) -> list[dict[str, Any]]:
        pages = self._client.get_paginator("list_parts").paginate(**self._at(name), UploadId=upload)
        return [part for page in pages for part in page.get("Parts", ())]

    def _abort(self, name: str, upload: str) -> None:
        with contextlib.suppress(self._client.exceptions.NoSuchUpload):
            self._client.abort_multipart_upload(**self._at(name), UploadId=upload)

    def _create(self, method: str, item: Item, **given: Any) -> None:
        """If another writer was first, the read-back says whether it wrote the same."""
        condition = self._unless_taken
        try:
            getattr(self._client, method)(**self._at(item.name), **given, **condition)
        except ClientError as error:
            if condition and status_of(error) == 501:  # B2 has no conditions, so the look before has to do.
                self._unless_taken = {}
                given.get("Body", io.BytesIO()).seek(0)
                self._create(method, item, **given)
            elif status_of(error) != 412:
                raise


class Part(io.RawIOBase):
    """A stretch of an item, as a file of its own. It is read while it is sent, so its size costs no memory."""

    def __init__(self, item: Item, start: int, size: int) -> None:
        self._name, self._start, self.size, self._position = item.name, start, min(size, item.size - start), 0
        self._source: IO[bytes] = item.open()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        size = self.size - self._position if size < 0 else min(size, self.size - self._position)
        self._source.seek(self._start + self._position)
        self._position += size
        if len(data := self._source.read(size)) < size:
            raise AgentError(f"{self._name} has shrunk while it was being sent")
        return data

    def close(self) -> None:
        if hasattr(self, "_source"):
            self._source.close()
        super().close()
