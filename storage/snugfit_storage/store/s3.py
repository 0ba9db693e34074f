"""S3: uploads that are whole or absent, deletes that are checked, and conditional writes."""

import errno
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from snugfit_storage.errors import UnavailableError
from snugfit_storage.safe_text import without_credentials
from snugfit_storage.store.outages import PASSING_CODES, status_and_code
from snugfit_storage.store.services import PART_BYTES, Service

UPLOAD_BYTES = 5 * PART_BYTES  # what a write of any length holds: two parts, and copies in transit
LARGEST_COPY = 5 * 10**9  # in one request
KEYS_IN_ONE_DELETE, KEYS_IN_ONE_LOOK = 1000, 8
PAST_THE_END, CONDITION_FAILED, NOT_IMPLEMENTED = 416, 412, 501


class S3(Service):
    def __init__(self, url: str) -> None:
        super().__init__(url)
        self.bucket, self.key, _ = self.filesystem.split_path(self.path)

    def connect(self) -> None:
        self.ask(self.filesystem.connect)

    def read_range(self, start: int, stop: int) -> bytes:
        def fetch() -> bytes:
            try:
                return self.filesystem.cat_file(self.path, start=start, end=stop)
            except OSError as error:
                if status_and_code(error)[0] == PAST_THE_END:
                    return b""
                raise

        return self.ask(fetch)

    def names(self) -> list[str]:
        below, names = f"{self.key}/".lstrip("/"), set()
        for page in self._pages(Prefix=below, Delimiter="/"):
            names |= {entry["Key"] for entry in page.get("Contents", ())}
            # A server that keeps real folders, as SeaweedFS does, lists them once they are empty.
            folders = (entry["Prefix"] for entry in page.get("CommonPrefixes", ()))
            names |= {folder for folder in folders if self._holds_objects(folder)}
        return list({name.removeprefix(below).rstrip("/") for name in names} - {""})

    def _holds_objects(self, folder: str) -> bool:
        pages = self._pages(Prefix=folder, MaxKeys=KEYS_IN_ONE_LOOK)
        keys = (entry["Key"] for page in pages for entry in page.get("Contents", ()))
        return any(not key.endswith("/") for key in keys)

    def _pages(self, **fields: Any) -> Iterator[dict[str, Any]]:
        fields |= {"Bucket": self.bucket, **self.filesystem.req_kw}
        while True:
            yield (page := self.ask(self.filesystem.call_s3, "list_objects_v2", **fields))
            if not page.get("IsTruncated"):
                return
            fields["ContinuationToken"] = page["NextContinuationToken"]

    def write_parts(self, parts: Iterator[bytearray]) -> None:
        upload = {"UploadId": self._call("create_multipart_upload")["UploadId"]}
        try:
            sent: list[dict[str, Any]] = []
            for number, part in enumerate(filter(None, parts), 1):
                answer = self._call("upload_part", PartNumber=number, Body=part, **upload)
                sent.append({"PartNumber": number, "ETag": answer["ETag"]})
            self._call("complete_multipart_upload", MultipartUpload={"Parts": sent}, **upload)
        except BaseException:
            with suppress(Exception):  # the store may be why it failed
                self._call("abort_multipart_upload", **upload)
            raise

    def _call(self, method: str, **fields: Any) -> Any:
        try:
            return self.ask(
                self.filesystem.call_s3, method, Bucket=self.bucket, Key=self.key, **fields
            )
        except FileNotFoundError:
            raise UnavailableError(
                f"The store lost the upload of {self.url}. Run the same command again."
            ) from None

    def copy_of_size(self, size: int, source: str, target: str) -> None:
        """s3fs would first ask for the size."""
        if size > LARGEST_COPY:
            self.copy(source, target)
            return
        original, place = (
            dict(zip(("Bucket", "Key"), self.filesystem.split_path(path), strict=False))
            for path in (source, target)
        )
        self.ask(self.filesystem.call_s3, "copy_object", CopySource=original, **place)

    def delete(self, paths: Sequence[str]) -> None:
        keys = [{"Key": self.filesystem.split_path(path)[1]} for path in paths]
        for start in range(0, len(keys), KEYS_IN_ONE_DELETE):
            if refused := self.ask(self._delete, keys[start : start + KEYS_IN_ONE_DELETE]):
                name = without_credentials(f"s3://{self.bucket}/{refused[0]['Key']}")
                raise PermissionError(errno.EACCES, f"Cannot delete ({refused[0]['Code']})", name)

    def _delete(self, keys: list[dict[str, str]]) -> list[dict[str, str]]:
        """The keys that stay. S3 reports them in an answer whose status is success."""
        request = {"Objects": keys, "Quiet": True}
        answer = self.filesystem.call_s3("delete_objects", Bucket=self.bucket, Delete=request)
        refused = [entry for entry in answer.get("Errors", ()) if entry["Code"] != "NoSuchKey"]
        if any(entry["Code"] in (*PASSING_CODES, "InternalError") for entry in refused):
            raise ConnectionError("it failed to delete some objects")
        return refused

    def swap(self, previous: bytes | None, content: bytes) -> bool | None:
        def attempt() -> bool | None:
            try:
                tag = self.filesystem.info(self.path)["ETag"]
                found, condition = self.filesystem.cat_file(self.path), {"IfMatch": tag}
            except FileNotFoundError:
                found, condition = None, {"IfNoneMatch": "*"}
            if found != previous:
                return found == content  # an earlier try may have lost only its answer
            try:
                self.filesystem.pipe_file(self.path, content, **condition)
            except Exception as error:
                status = status_and_code(error)[0]
                if status == NOT_IMPLEMENTED or type(error).__name__ == "ParamValidationError":
                    return None  # an old server, or an old botocore
                if status == CONDITION_FAILED or (found is not None and status == 404):
                    return False
                raise
            return True

        return self.ask(attempt)
