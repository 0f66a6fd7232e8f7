"""Fetches one split of SEVIR's VIL files, or a few events out of them."""

import shutil
from collections.abc import Callable
from itertools import groupby
from pathlib import Path

import h5py

from prediff.atomic import atomic_write
from prediff.data.downloads.bucket import RemoteFile, check_replaceable
from prediff.data.downloads.session import open_session
from prediff.data.sevir.catalog import CATALOG, CatalogEvent, SplitName, read_catalog
from prediff.errors import InputError
from prediff.io.readers.source import reading

EVENT_BYTES = 384 * 384 * 49


def download_sevir(
    folder: Path,
    split: SplitName,
    events: int | None,
    url: str,
    confirm: Callable[[int], None],
    *,
    overwrite: bool = False,
) -> None:
    """Fetch what `folder` still lacks of a split, in the bucket's own layout.

    Args:
        folder: Gets the catalogue and `data/vil/`.
        split: The part of SEVIR.
        events: Only the first so many events, or None for whole files.
        url: The bucket or a mirror.
        confirm: Is told the bytes still to fetch before any VIL is fetched, and may raise.
        overwrite: Replace files that differ from the server's.
    """
    url = url.rstrip("/")
    with open_session() as session:
        catalog = RemoteFile(session, f"{url}/{CATALOG}")
        if not (folder / CATALOG).exists():
            catalog.download(folder / CATALOG)
        wanted = read_catalog(folder / CATALOG, split)[:events]
        # The catalogue shows whether a mirror's ETags are checksums, as S3's are.
        checksums = catalog.checksums or catalog.etag_is_checksum_of(folder / CATALOG)
        pending = []
        for name, group in groupby(wanted, lambda event: event.file_name):
            remote = RemoteFile(session, f"{url}/data/{name}", checksums)
            path = folder / "data" / name
            ids, is_excerpt = _contents(path)
            lacking = [e for e in group if ids.get(e.index) != e.id] if events else []
            if lacking or not (events or remote.matches(path)):
                if not is_excerpt:
                    check_replaceable(path, overwrite)
                pending.append((remote, path, lacking, is_excerpt))
        confirm(sum(len(some) * EVENT_BYTES or remote.size for remote, _, some, _ in pending))
        for remote, path, lacking, is_excerpt in pending:
            if lacking:
                _copy_events(remote, path, lacking, is_excerpt)
            else:
                remote.download(path)


def _contents(path: Path) -> tuple[dict[int, str], bool]:
    """The ids in a local file by index, and whether it has the layout of `_copy_events`."""
    try:
        with h5py.File(path) as file:
            codes = file["vil"]
            is_excerpt = len(file) == 2 and codes.chunks == (1, *codes.shape[1:])
            return dict(enumerate(file["id"][:].astype(str))), is_excerpt and not codes.compression
    except OSError, KeyError:
        return {}, False


def _copy_events(remote: RemoteFile, path: Path, events: list[CatalogEvent], extend: bool) -> None:
    """Add events to a file of the archive's shape in which only they take space.

    What has arrived when the connection fails is kept, so that a second run resumes.
    """
    failure = None
    with reading(remote.url), h5py.File(remote) as source, atomic_write(path) as temporary:
        if extend:
            shutil.copyfile(path, temporary)
        ids, codes = source["id"][:], source["vil"]
        with h5py.File(temporary, "a") as file:
            file.require_dataset("id", ids.shape, source["id"].dtype)
            file.require_dataset("vil", codes.shape, codes.dtype, chunks=(1, *codes.shape[1:]))
            try:
                for event in events:
                    if ids[event.index].decode() != event.id:
                        raise InputError(f"{remote.url}: does not hold {event.id} as catalogued")
                    file["vil"][event.index] = codes[event.index]
                    file["id"][event.index] = ids[event.index]
            except InputError as error:
                failure = error
    if failure:
        raise failure
