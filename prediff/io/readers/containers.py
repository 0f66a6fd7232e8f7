"""Files on disk, and those packed in gzip, bzip2, tar and zip files, which are read in memory."""

import bz2
import gzip
import io
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO

from prediff.errors import InputError

HEAD_BYTES = 512
BLOCK_BYTES, MAX_UNPACKED_BYTES = 2**24, 2**31
MAX_DEPTH = 5  # A month's tar holds each day's tar.gz, which holds gzipped frames.


@dataclass(frozen=True, eq=False)
class RadarFile:
    """A file that may be packed inside the one at `path`, `depth` containers deep."""

    name: str
    path: Path
    unpack: Callable[[], bytes] | None = None
    depth: int = 0

    def target(self) -> Path | io.BytesIO:
        """The path or the content, for libraries that open either."""
        return io.BytesIO(self.content()) if self.unpack else self.path

    def open(self) -> IO[bytes]:
        """A stream of the content."""
        return io.BytesIO(self.content()) if self.unpack else self.path.open("rb")

    def content(self) -> bytes:
        """All of the file's bytes."""
        return _unpacked(self) if self.unpack else self.path.read_bytes()

    def head(self) -> bytes:
        """The first bytes, which tell the format; none for a folder."""
        if not self.unpack and self.path.is_dir():
            return b""
        with self.open() as stream:
            return stream.read(HEAD_BYTES)

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """A path, for libraries that take nothing else."""
        if not self.unpack:
            yield self.path
            return
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, Path(self.name).name.removesuffix(".gz"))
            path.write_bytes(self.content())
            yield path


def container_of(head: bytes) -> Callable[[RadarFile], list[RadarFile]] | None:
    """The function that lists the members of a container that begins so, if it is one."""
    if head.startswith(b"\x1f\x8b"):
        return partial(_compressed, gzip.open)
    if head.startswith(b"BZh"):
        return partial(_compressed, bz2.open)
    if head.startswith(b"PK\x03\x04"):
        return _zip_members
    return _tar_members if head[257:262] == b"ustar" else None


@lru_cache(3)  # A member is opened several times, and its container once for each member.
def _unpacked(file: RadarFile) -> bytes:
    assert file.unpack
    content = file.unpack()
    if len(content) > MAX_UNPACKED_BYTES:
        raise InputError(f"{file.name}: unpacks to over 2 GiB; unpack it to a folder first")
    return content


def _member(file: RadarFile, name: str, unpack: Callable[[], bytes]) -> RadarFile:
    if file.depth >= MAX_DEPTH:
        raise InputError(f"{file.name}: is packed over {MAX_DEPTH} containers deep; unpack it")
    full_name = f"{file.name}/{name}" if name else file.name
    return replace(file, name=full_name, unpack=unpack, depth=file.depth + 1)


def _compressed(
    opener: Callable[..., IO[bytes] | gzip.GzipFile], file: RadarFile
) -> list[RadarFile]:
    def unpack() -> bytes:
        with opener(file.target()) as stream:
            return _read_to_limit(stream.read)

    return [_member(file, "", unpack)]


def _zip_members(file: RadarFile) -> list[RadarFile]:
    def unpack(name: str) -> bytes:
        with zipfile.ZipFile(file.target()) as archive, archive.open(name) as stream:
            return _read_to_limit(stream.read)

    with zipfile.ZipFile(file.target()) as archive:
        names = [each.filename for each in archive.infolist() if not each.is_dir()]
    return [_member(file, name, partial(unpack, name)) for name in names if _is_visible(name)]


def _tar_members(file: RadarFile) -> list[RadarFile]:
    def unpack(member: tarfile.TarInfo) -> bytes:
        with file.open() as stream:
            stream.seek(member.offset_data)
            return stream.read(min(member.size, MAX_UNPACKED_BYTES + 1))

    with file.open() as stream, tarfile.open(fileobj=stream, mode="r:") as archive:
        members = [each for each in archive if each.isfile() and _is_visible(each.name)]
    return [_member(file, each.name, partial(unpack, each)) for each in members]


def _read_to_limit(read: Callable[[int], bytes]) -> bytes:
    blocks = iter(partial(read, BLOCK_BYTES), b"")
    return b"".join(islice(blocks, MAX_UNPACKED_BYTES // BLOCK_BYTES + 1))


def _is_visible(name: str) -> bool:
    return not PurePosixPath(name).name.startswith(".")
