"""Files of a public S3 bucket or a mirror: whole, resumed and verified, or by the byte range."""

import hashlib
import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any

import requests

from prediff.data.downloads.session import request, resumed
from prediff.errors import InputError
from prediff.progress import progress_bar

BLOCK_BYTES = 2**16
S3_ETAG = re.compile(r'"?(?P<md5>[0-9a-f]{32})(?P<parts>-\d+)?"?')


class RemoteFile(io.RawIOBase):
    """A file on a server that reads and seeks like a local one, and must not change meanwhile.

    Args:
        session: From `open_session`.
        url: The file's address.
        checksums: Whether the server's ETags are known to be checksums. S3's always count as such.
            Those of other servers are mostly made from the file's date, whatever they look like.
    """

    def __init__(self, session: requests.Session, url: str, checksums: bool = False) -> None:
        self.url, self._session, self._position = url, session, 0
        with request(session, "HEAD", url) as response:
            headers = response.headers
        if "Content-Length" not in headers:
            raise InputError(f"{url}: the server does not give the file's size")
        self.size, self._version = int(headers["Content-Length"]), _version(response)
        self._etag = S3_ETAG.fullmatch(headers.get("ETag", ""))
        self.checksums = bool(self._etag) and (checksums or headers.get("Server") == "AmazonS3")

    def download(self, path: Path) -> None:
        """Continue in a hidden part file, and put it at `path` once it is whole."""
        version = hashlib.sha256(self._version.encode()).hexdigest()[:8]
        part = path.with_name(f".{path.name}.{version}.part")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with part.open("ab") as file, progress_bar(path.name) as show:
                resumed(lambda: self._append(file, show), file.tell)
            if not self.matches(part):
                part.unlink()
                raise InputError(
                    f"{self.url}: the download does not match its checksum or size; run it again"
                )
            part.replace(path)
        except OSError as error:
            raise InputError(f"{path}: cannot be written ({error.strerror})") from error

    def matches(self, path: Path) -> bool:
        """Whether a local file has this one's size and, if there is one, its checksum."""
        if not path.is_file() or path.stat().st_size != self.size:
            return False
        return not self.checksums or self.etag_is_checksum_of(path)

    def etag_is_checksum_of(self, path: Path) -> bool:
        """S3's ETag is the file's MD5 or, with a dash and a count, the MD5 of its parts' MD5s."""
        if not self._etag:
            return False
        with path.open("rb") as file:
            if not self._etag["parts"]:
                return hashlib.file_digest(file, "md5").hexdigest() == self._etag["md5"]
            with request(self._session, "HEAD", f"{self.url}?partNumber=1") as response:
                part_size = int(response.headers["Content-Length"])
            parts = iter(lambda: file.read(part_size), b"")
            digests = b"".join(hashlib.md5(part).digest() for part in parts)
        return hashlib.md5(digests).hexdigest() == self._etag["md5"]

    def readinto(self, buffer: Any) -> int:
        start, stop = self._position, min(self._position + len(buffer), self.size)
        if stop <= start:
            return 0

        def fetch() -> bytes:
            with self._range(start, stop) as response:
                if response.status_code != HTTPStatus.PARTIAL_CONTENT:
                    raise InputError(
                        f"{self.url}: the server does not serve byte ranges; fetch whole files"
                    )
                return response.content

        memoryview(buffer)[: stop - start], self._position = resumed(fetch), stop
        return stop - start

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def _append(self, file: io.BufferedWriter, show: Callable[[float], None]) -> None:
        if file.tell() >= self.size:
            return
        with self._range(file.tell(), self.size) as response:
            if response.status_code != HTTPStatus.PARTIAL_CONTENT:  # It sends the whole file.
                file.seek(0)
                file.truncate()
            for block in response.iter_content(BLOCK_BYTES):
                file.write(block)
                show(file.tell() / self.size)

    @contextmanager
    def _range(self, start: int, stop: int) -> Iterator[requests.Response]:
        with request(self._session, "GET", self.url, Range=f"bytes={start}-{stop - 1}") as response:
            if _version(response) != self._version:
                raise InputError(f"{self.url}: changed on the server; run the command again")
            yield response


def check_replaceable(path: Path, overwrite: bool) -> None:
    """Refuse to download over a file that differs from the server's, unless `overwrite`.

    Downloads are only put in place when whole, so such a file is the user's, or was damaged later.
    """
    if path.exists() and not overwrite:
        raise InputError(
            f"{path}: differs from the file to download; move it, or give --overwrite to replace it"
        )


def _version(response: requests.Response) -> str:
    return response.headers.get("ETag") or response.headers.get("Last-Modified", "")
