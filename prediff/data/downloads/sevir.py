"""Fetches one split of SEVIR's VIL files, or a few events out of them."""

import shutil
from collections.abc import Callable
from itertools import groupby
from pathlib import Path

import h5py

from prediff.atomic import atomic_write
from prediff.data.downloads.bucket import RemoteFile
from prediff.data.sevir.catalog import CATALOG, CatalogEvent, SplitName, read_catalog
from prediff.errors import InputError
from prediff.io.readers.source import reading

EVENT_BYTES = 384 * 384 * 49


def download_sevir(
    folder: Path, split: SplitName, events: int | None, url: str, confirm: Callable[[int], None]
) -> None:
    """`confirm` is told the bytes still to fetch before any VIL is fetched, and may raise."""
    url = url.rstrip("/")
    if not (folder / CATALOG).exists():
        RemoteFile(f"{url}/{CATALOG}").download(folder / CATALOG)
    wanted = read_catalog(folder / CATALOG, split)[:events]
    pending = []
    for name, group in groupby(wanted, lambda event: event.file_name):
        remote, path = RemoteFile(f"{url}/data/{name}"), folder / "data" / name
        lacking = _lacking(path, list(group)) if events else []
        if lacking or not (events or remote.matches(path)):
            pending.append((remote, path, lacking))
    confirm(sum(len(lacking) * EVENT_BYTES or remote.size for remote, _, lacking in pending))
    for remote, path, lacking in pending:
        if lacking:
            _copy_events(remote, path, lacking)
        else:
            remote.download(path)


def _lacking(path: Path, events: list[CatalogEvent]) -> list[CatalogEvent]:
    if not path.exists():
        return events
    with reading(path), h5py.File(path) as file:
        ids = file["id"][:].astype(str)
        return [event for event in events if ids[event.index] != event.id]


def _copy_events(remote: RemoteFile, path: Path, events: list[CatalogEvent]) -> None:
    """Add events to a file of the archive's shape in which only they take space.

    What has arrived when the connection fails is kept, so that a second run resumes.
    """
    failure = None
    with reading(remote.url), h5py.File(remote) as source, atomic_write(path) as temporary:
        if path.exists():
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
