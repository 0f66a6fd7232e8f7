"""Files of a public S3 bucket over HTTP: whole, resumed and verified, or by the byte range."""

import hashlib
import io
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from typing import Any

from prediff.errors import InputError
from prediff.progress import progress_bar

TIMEOUT_SECONDS = 60
BLOCK_BYTES = 2**20


class RemoteFile(io.RawIOBase):
    """Reads and seeks like a local file. Every request insists on the version first seen."""

    def __init__(self, url: str) -> None:
        self.url, self.etag, self._position = url, "", 0
        with self._request("HEAD") as response:
            self.size, self.etag = int(response.headers["Content-Length"]), response.headers["ETag"]
        if not self.etag:
            raise InputError(f"{url}: the server gives no ETag, so nothing could be verified")

    def download(self, path: Path) -> None:
        """Continue in a hidden part file, and put it at `path` only once it is verified."""
        version = hashlib.sha256(self.etag.encode()).hexdigest()[:8]
        part = path.with_name(f".{path.name}.{version}.part")
        with self._reporting(), progress_bar(path.name) as show:
            path.parent.mkdir(parents=True, exist_ok=True)
            with part.open("ab") as file:
                if file.tell() < self.size:
                    with self._range(file.tell(), self.size) as response:
                        while block := response.read1(BLOCK_BYTES):
                            file.write(block)
                            show(file.tell() / self.size)
                if file.tell() < self.size:
                    raise ConnectionError("the connection closed early")
        if not self.matches(part):
            part.unlink()
            raise InputError(f"{self.url}: the download does not match its checksum; run it again")
        part.replace(path)

    def matches(self, path: Path) -> bool:
        """S3's ETag is the file's MD5 or, after a dash and a count, the MD5 of its parts' MD5s."""
        if not path.is_file() or path.stat().st_size != self.size:
            return False
        expected, in_parts, _ = self.etag.strip('"').partition("-")
        with path.open("rb") as file:
            if not in_parts:
                return hashlib.file_digest(file, "md5").hexdigest() == expected
            with self._request("HEAD", "?partNumber=1") as response:
                part_size = int(response.headers["Content-Length"])
            parts = iter(lambda: file.read(part_size), b"")
            return (
                hashlib.md5(b"".join(hashlib.md5(p).digest() for p in parts)).hexdigest()
                == expected
            )

    def readinto(self, buffer: Any) -> int:
        stop = min(self._position + len(buffer), self.size)
        if stop <= self._position:
            return 0
        with self._range(self._position, stop) as response:
            content = response.read()
        memoryview(buffer)[: len(content)], self._position = content, stop
        return len(content)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    @contextmanager
    def _range(self, start: int, stop: int) -> Iterator[HTTPResponse]:
        with self._request("GET", Range=f"bytes={start}-{stop - 1}") as response:
            if int(response.headers["Content-Length"]) != stop - start:
                raise InputError(f"{self.url}: the server does not serve byte ranges")
            yield response

    @contextmanager
    def _request(self, method: str, query: str = "", **headers: str) -> Iterator[HTTPResponse]:
        headers |= {"If-Match": self.etag} if self.etag else {}
        with self._reporting():
            request = urllib.request.Request(self.url + query, headers=headers, method=method)
            with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as response:
                yield response

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except (OSError, HTTPException) as error:
            raise InputError(f"{self.url}: {error}; run the command again to resume") from error
