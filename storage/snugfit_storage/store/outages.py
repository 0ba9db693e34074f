"""Requests to a remote store: waiting out an outage, and telling failure from absence."""

import errno
import socket
import sys
import time
from collections.abc import Callable, Iterator

from snugfit_storage.errors import SnugfitError, UnavailableError
from snugfit_storage.safe_text import printable, without_credentials

PATIENCE_SECONDS = 60.0  # a server that was away for half of that takes a while to start
LONGEST_PAUSE = 2.0
FORGOTTEN_AFTER = 30.0
PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
PASSING_CODES = ("RequestTimeout", "SlowDown", "ConditionalRequestConflict")
PASSING_ERRNOS = (errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH)
# By name, since botocore and aiohttp are optional and share no base class with OSError.
PASSING_CLASSES = {
    *("ConnectionError", "TimeoutError", "HTTPClientError", "IncompleteReadError"),
    *("ResponseParserError", "ClientConnectionError", "ClientPayloadError"),
}

# When each service began to fail, and when it last did. Without this, every step of a failed
# job's tidying up would wait as long again.
_outages: dict[str, tuple[float, float]] = {}


def patiently[Answer](url: str, request: Callable[[], Answer]) -> Answer:
    """The answer to a request that is safe to repeat. No error that it raises holds a secret."""
    name = without_credentials(url)
    service, since, pause = "/".join(name.split("/")[:3]), None, 0.1
    while True:
        asked = time.monotonic()
        try:
            answer = request()
        except SnugfitError, MemoryError:
            raise
        except Exception as error:
            if not _is_passing(error):
                _outages.pop(service, None)
                raise _lasting(error, url) from None
            since = since or _outage_began(service, asked)
            _outages[service] = since, time.monotonic()
            if time.monotonic() - since >= PATIENCE_SECONDS:
                raise UnavailableError(
                    f"{service} has been away for {PATIENCE_SECONDS:.0f} s ({_cause(error, url)}). "
                    "Check its address. Once it is back, the same command resumes."
                ) from None
        else:
            _outages.pop(service, None)
            return answer
        time.sleep(pause)
        pause = min(LONGEST_PAUSE, 2 * pause)


def _outage_began(service: str, asked: float) -> float:
    if (known := _outages.get(service)) and asked - known[1] < FORGOTTEN_AFTER:
        return known[0]
    if sys.stderr and sys.stderr.isatty():
        print(f"{printable(service)} does not answer. Trying again.", file=sys.stderr)
    return time.monotonic()


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def status_and_code(error: BaseException) -> tuple[int | None, str]:
    """What the server said, if it answered: the HTTP status, and S3's name for the error."""
    for link in _chain(error):
        if isinstance(response := getattr(link, "response", None), dict):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
            return status, response.get("Error", {}).get("Code", "")
        if isinstance(status := getattr(link, "status", None), int):
            return status, ""
    return None, ""


def _is_passing(error: Exception) -> bool:
    status, code = status_and_code(error)
    if status is not None:
        return status in PASSING_STATUSES or code in PASSING_CODES
    kinds = {kind.__name__ for link in _chain(error) for kind in type(link).__mro__}
    if kinds & {"SSLError", "ClientSSLError"} and "certificate" in str(error).lower():
        return False
    return bool(kinds & PASSING_CLASSES) or any(
        isinstance(link, socket.gaierror) or getattr(link, "errno", None) in PASSING_ERRNOS
        for link in _chain(error)
    )


def _lasting(error: Exception, url: str) -> Exception:
    name, (status, code) = without_credentials(url), status_and_code(error)
    if code == "NoSuchBucket":
        return UnavailableError(
            f"The bucket of {name} does not exist. Check its name, and the store's endpoint."
        )
    if status == 404 or (status is None and isinstance(error, FileNotFoundError)):
        return FileNotFoundError(errno.ENOENT, "No such object", name)
    if status in (401, 403) or isinstance(error, PermissionError):
        return PermissionError(errno.EACCES, f"Access denied ({_cause(error, url)})", name)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return OSError(error.errno, error.strerror, name)
    return UnavailableError(
        f"Cannot use {name}: {_cause(error, url)}. Check the address and the credentials."
    )


def _cause(error: Exception, url: str) -> str:
    status, code = status_and_code(error)
    if status is not None:
        return code if code and not code.isdecimal() else f"HTTP {status}"
    if url != without_credentials(url):  # a library may quote any part of it
        return type(error).__name__
    return (str(error) or type(error).__name__).splitlines()[0][:200].rstrip(".")
