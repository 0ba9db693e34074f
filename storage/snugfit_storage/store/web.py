"""Files on a web server, to read. fsspec would take any answer for the range that it asked for."""

import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, NoReturn
from urllib.parse import unquote, urljoin, urlsplit

from snugfit_storage.errors import SnugfitError
from snugfit_storage.store.base import Buffer, Stat
from snugfit_storage.store.services import Service

SILENCE_SECONDS = 15
MOST_SKIPPED = 2**26  # each read of a server without ranges starts again from the first byte
PIECE = 2**20
PARTIAL_CONTENT, PAST_THE_END = 206, 416


class Web(Service):
    def stat(self) -> Stat | None:
        async def describe(response: Any) -> Stat | None:
            if response.url.path.endswith("/"):  # sent on to a folder's index
                return None
            headers = response.headers
            size = headers.get("Content-Range", "").rpartition("/")[2]
            if response.status == PAST_THE_END:
                size = 0
            elif response.status != PARTIAL_CONTENT:
                size = response.content_length
            if size in (None, "", "*") or "Content-Encoding" in headers:
                size = await self._skip(response, None)
            return Stat(int(size), headers.get("ETag") or headers.get("Last-Modified"))

        try:
            return self._get(describe, "0-0")  # a signed address is good for GET and not for HEAD
        except FileNotFoundError:
            return None

    def read(self) -> bytes:
        return self._get(lambda response: response.read())

    def read_range(self, start: int, stop: int) -> bytes:
        async def take(response: Any) -> bytes:
            if response.status == PAST_THE_END:
                return b""
            first = 0
            if response.status == PARTIAL_CONTENT:
                given = re.match(r"bytes (\d+)-", response.headers.get("Content-Range", ""))
                if not given or (first := int(given[1])) > start:
                    self._refuse_ranges()
            await self._skip(response, start - first)
            taken = bytearray()
            while piece := await response.content.read(min(PIECE, stop - start - len(taken))):
                taken += piece
            return bytes(taken)

        return self._get(take, f"{start}-{stop - 1}")

    def names(self) -> list[str]:
        """The links of the folder's index page, if the server makes one."""

        async def links(response: Any) -> list[str]:
            folder = response.url.raw_path
            if response.content_type != "text/html" or not folder.endswith("/"):
                return []
            targets = re.findall(r"""href=["']([^"'?#]+)""", await response.text(errors="replace"))
            paths = {urlsplit(urljoin(folder, target)).path.rstrip("/") for target in targets}
            below = [path.removeprefix(folder) for path in paths if path.startswith(folder)]
            return [unquote(name) for name in below if "/" not in name]

        address, mark, query = self.url.partition("?")
        try:
            return Web(f"{address}/{mark}{query}")._get(links)
        except FileNotFoundError, PermissionError:  # servers refuse an index in either way
            return []

    def write(self, buffers: Iterable[Buffer]) -> NoReturn:
        raise SnugfitError(f"A web address can only be read. Write elsewhere than {self.url}")

    def delete(self, paths: Sequence[str]) -> NoReturn:
        self.write(())

    def _get[Answer](
        self, take: Callable[[Any], Awaitable[Answer]], byte_range: str = ""
    ) -> Answer:
        from aiohttp import ClientTimeout
        from fsspec.asyn import sync

        filesystem = self.filesystem
        options = {"timeout": ClientTimeout(None, None, SILENCE_SECONDS, SILENCE_SECONDS)}
        options |= filesystem.kwargs
        options.pop("use_listings_cache", None)
        headers = filesystem.kwargs.get("headers", {}) | {"Accept-Encoding": "identity"}
        options["headers"] = headers | ({"Range": f"bytes={byte_range}"} if byte_range else {})

        async def request() -> Answer:
            session = await filesystem.set_session()
            async with session.get(filesystem.encode_url(self.url), **options) as response:
                if response.status != PAST_THE_END:
                    response.raise_for_status()
                return await take(response)

        return self.ask(sync, filesystem.loop, request)

    async def _skip(self, response: Any, count: int | None) -> int:
        """Drop that many bytes of the body, or all of it, and return how many there were."""
        if count and count > MOST_SKIPPED:
            self._refuse_ranges()
        done = 0
        while piece := await response.content.read(
            PIECE if count is None else min(PIECE, count - done)
        ):
            if (done := done + len(piece)) > MOST_SKIPPED:
                self._refuse_ranges()
        return done

    def _refuse_ranges(self) -> NoReturn:
        raise SnugfitError(
            f"The server of {self.url} does not send parts of a file. Download the file first."
        )
