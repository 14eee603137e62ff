"""Downloads packages on a host that has no apt."""

import base64
import http.client
import threading
import urllib.error
import urllib.request
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote_to_bytes

from nvmelab.bench import cache
from nvmelab.bench.debian import credentials, mirrors
from nvmelab.bench.debian.lock import Pin

CONNECTIONS = 4
TIMEOUT_SECONDS = 30
RETRY_DELAYS = (1, 4)
"""Seconds, before each further attempt at a file."""
PROGRESS_SECONDS = 5
_CHUNK = 1 << 18
_PASSING = (408, 429, 500, 502, 503, 504)
"""The statuses after which another attempt may work."""


def download(address: str, pins: Sequence[Pin], directory: Path) -> str:
    """Put those that the mirror has in the directory, as NAME.deb. Returns what went wrong."""
    mirror = _Mirror(address)
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        try:
            jobs = [pool.submit(mirror.fetch, pin, directory) for pin in pins]
            while wait(jobs, PROGRESS_SECONDS).not_done:
                cache.progress(f"  fetching: {mirror.received / 1e6:.0f} MB so far")
        finally:
            mirror.given_up.set()
    return credentials.removed("\n".join(filter(None, (job.result() for job in jobs))))


class _Mirror:
    def __init__(self, address: str) -> None:
        self._base = mirrors.shown(address).rstrip("/")
        self._login = None if mirrors.is_local(address) else _basic_login(address)
        self._opener = urllib.request.build_opener(_Proxies())
        self.given_up = threading.Event()
        self.received = 0

    def fetch(self, pin: Pin, directory: Path) -> str:
        """Returns what went wrong, if anything did."""
        url, problem = f"{self._base}/{quote(pin.file)}", ""
        for delay in (0, *RETRY_DELAYS):
            if self.given_up.wait(delay):
                return problem
            try:
                self._transfer(url, directory / f"{pin.package}.deb", pin.size)
                return ""
            except (OSError, ValueError, http.client.HTTPException) as error:
                problem = f"{url}: {error}"
                if isinstance(error, urllib.error.HTTPError):
                    error.close()
                    if error.code not in _PASSING:
                        return problem
                elif mirrors.is_local(url):
                    return problem
        # The mirror is out of reach, and each further file would wait as long to learn that.
        self.given_up.set()
        return problem

    def _transfer(self, url: str, file: Path, size: int) -> None:
        request = urllib.request.Request(url, headers={"User-Agent": "nvmelab"})
        if self._login:
            # A redirection to another host does not take the login along.
            request.add_unredirected_header("Authorization", self._login)
        with self._opener.open(request, timeout=TIMEOUT_SECONDS) as reply, file.open("wb") as copy:
            while copy.tell() <= size and not self.given_up.is_set():
                if not (chunk := reply.read1(_CHUNK)):
                    if missing := getattr(reply, "length", 0):
                        raise http.client.IncompleteRead(b"", missing)
                    return
                self.received += copy.write(chunk)


class _Proxies(urllib.request.ProxyHandler):
    """urllib's own reading of a login trips on a slash in it, and ignores a token alone."""

    def proxy_open(self, req: urllib.request.Request, proxy: str, type: str) -> Any:
        proxy = credentials.encoded(proxy)
        if (login := _basic_login(proxy)) and not urllib.request.proxy_bypass(req.host):
            req.add_unredirected_header("Proxy-Authorization", login)
        return super().proxy_open(req, credentials.removed(proxy), type)


def _basic_login(address: str) -> str | None:
    """The value of a header for the login in an `encoded` address."""
    if "@" not in address:
        return None
    user, _, password = address.partition("://")[2].rpartition("@")[0].partition(":")
    return f"Basic {base64.b64encode(unquote_to_bytes(f'{user}:{password}')).decode()}"
