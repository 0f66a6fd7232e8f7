"""One real event to try prediff on: KNMI's composites of 26 August 2010, from pysteps-data."""

import hashlib
from functools import partial
from pathlib import Path

import requests

from prediff.atomic import atomic_write
from prediff.data.downloads.bucket import check_replaceable
from prediff.data.downloads.session import open_session, request, resumed
from prediff.errors import InputError
from prediff.progress import progress_bar

URL = (
    "https://raw.githubusercontent.com/pySTEPS/pysteps-data/"
    "9c68c54ac5dbd15008356c2b00c5603daa032077/radar/KNMI/2010/08"
)
NAME = "RAD_NL25_RAP_5min_20100826{}.h5"
SHA256_BY_TIME = {
    "0330": "1cae1f5704caaca41d0d3862acdea0f0a05f52107c96cbb5790f04de7b84c589",
    "0335": "4299032df68ecff6023c0368161275d5a7218df636b5336312b2f8b262d99268",
    "0340": "dbe9df54ff134b8a742fd6678111ea0e3fc6af66118a7b41b56ce7db4321925f",
    "0345": "d9aeb4a8f2785d151562263a434d1ea21c6394245a36e98ca36070c848e05a54",
    "0350": "bf6aa7cfa4c2301420b29f85832c014892d3d8ae92ad0a03552cc218822644d6",
    "0355": "9cd21c4e97f4dcedea9219b131f526ac9c3c02ce2cfead36a1c06bda7f6734b8",
    "0400": "9b77f2c163dfc0d7e1e27fc039d618c131cca5b36f6ed92e7a1b30e6f5f7d4c7",
    "0405": "d2e6ed873e3ed88581cf8762d2f6fe0354fceccb2b0a530a38a05a96ae2dee53",
    "0410": "dc4e7904a3e8f765b3513034975cbe44bb5f728ebdd56d17ab2d4ad7f4a7ed0c",
    "0415": "6435733f0a263e620a1e6c1e147c3728f67628eae4902984241ed8d15100c590",
    "0420": "184761820f5a77be3f6c8d829eccb772aa15537bc5784cc46a5a8db70e476e37",
    "0425": "a096f28ba40b890696ecbbbaae9d35512f14bacc421e2b15dc4369a884180ca2",
    "0430": "960e47aaac3ea8f73bfd28acf2fd4f4e4ffa3267675842467547091bbc06e8be",
    "0435": "e39186bc8ac2dc463a0404a131330aeb68c64de1b49bffb41b6d8e0e67f8c37b",
    "0440": "20a059b17fdc52603edd3d58fcdecab6206c5d0190459ae857f02b6987195d91",
    "0445": "c2f43118fa6fa17234568f0ab5ff9a6fbca533e8f98d8764d2de413c3322024f",
}


def download_samples(folder: Path, url: str = URL, *, overwrite: bool = False) -> int:
    """Fetch the files that are not in `folder` yet, and return how many those were.

    Args:
        folder: Where the 16 files go.
        url: The address of the files' folder, or of a mirror.
        overwrite: Replace a file that has a sample's name but other contents.
    """
    checksums = {folder / NAME.format(time): value for time, value in SHA256_BY_TIME.items()}
    pending = [
        path
        for path, checksum in checksums.items()
        if not (path.is_file() and _sha256(path.read_bytes()) == checksum)
    ]
    for path in pending:
        check_replaceable(path, overwrite)
    with open_session() as session, progress_bar("samples") as show:
        for number, path in enumerate(pending, 1):
            address = f"{url.rstrip('/')}/{path.name}"
            content = resumed(partial(_fetch, session, address))
            if _sha256(content) != checksums[path]:
                raise InputError(f"{address}: the download does not match its checksum")
            with atomic_write(path) as temporary:
                temporary.write_bytes(content)
            show(number / len(pending))
    return len(pending)


def _fetch(session: requests.Session, address: str) -> bytes:
    with request(session, "GET", address) as response:
        return response.content


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
