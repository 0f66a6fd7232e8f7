"""HTTP requests that are retried when the server is busy or the connection fails."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import requests
from requests.adapters import HTTPAdapter, Retry

from prediff.errors import InputError

TIMEOUT_SECONDS = 60
STALLS = 3
RETRIES = Retry(
    total=6,
    connect=2,  # A mistyped address should not take half a minute to say so.
    backoff_factor=0.5,
    status_forcelist=(408, 429, 500, 502, 503, 504),
    raise_on_status=False,
)


def open_session() -> requests.Session:
    """A session that keeps its connections and retries with growing pauses."""
    session = requests.Session()
    session.headers["Accept-Encoding"] = "identity"  # Sizes and ranges must be the file's own.
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=RETRIES))
    return session


@contextmanager
def request(
    session: requests.Session, method: str, url: str, **headers: str
) -> Iterator[requests.Response]:
    """Yield a successful response, whose body is read as it is used.

    Raises:
        InputError: The request failed after its retries, or the body was cut short.
    """
    try:
        with session.request(
            method, url, headers=headers, stream=True, timeout=TIMEOUT_SECONDS
        ) as response:
            if not response.ok:
                raise InputError(
                    f"{url}: the server answers {response.status_code} {response.reason}"
                )
            try:
                yield response
            except requests.RequestException as error:
                raise _BrokenBodyError(
                    f"{url}: the connection broke; run the command again to resume"
                ) from error
    except (requests.ConnectionError, requests.Timeout) as error:
        cause: BaseException = error
        while cause.__context__:
            cause = cause.__context__
        raise InputError(f"{url}: cannot be reached ({cause})") from error
    except requests.RequestException as error:
        raise InputError(f"{url}: {error}") from error


def resumed[T](transfer: Callable[[], T], progress: Callable[[], int] = int) -> T:
    """Call `transfer` again whenever its body is cut short, which `RETRIES` does not cover.

    It gives up after `STALLS` breaks in a row that took `progress`, in bytes, no further.
    """
    stalls, furthest = 0, progress()
    while True:
        try:
            return transfer()
        except _BrokenBodyError:
            stalls = 0 if progress() > furthest else stalls + 1
            furthest = max(furthest, progress())
            if stalls == STALLS:
                raise


class _BrokenBodyError(InputError):
    pass
