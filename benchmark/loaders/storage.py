"""A dataset's files wherever fsspec can reach them, read in ranges and with retries."""

import hashlib
import logging
import os
import re
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, TypeVar

import fsspec
from filelock import FileLock

from iebench.benchmark.errors import DamagedDatasetError, IebenchError, InputError, MissingDependencyError
from iebench.benchmark.files import atomic_path, cache_folder
from iebench.benchmark.shards import Index, Manifest
from iebench.benchmark.shards.index import INDEX
from iebench.benchmark.shards.manifest import MANIFEST, REPAIR
from iebench.benchmark.shards.verify import damage_of

logger = logging.getLogger(__name__)

_LARGEST_REQUEST, _SMALLEST_REQUEST = 16 << 20, 1 << 10
_SILENT_SECONDS = 60
_T = TypeVar("_T")


def is_url(location: str) -> bool:
    return bool(re.match(r"[A-Za-z][A-Za-z0-9+.-]+(://|::)", location))


class Storage:
    """One reader's connection. It belongs to the process that made it; `reopened` gives another process its own."""

    def __init__(self, location: str, options: Mapping[str, Any], retries: int) -> None:
        self._location, self._options, self._retries = location.rstrip("/"), dict(options), retries
        self._sized: set[str] = set()
        self._request_bytes = _LARGEST_REQUEST
        self._whole: tuple[str, bytes] | None = None

    def reopened(self) -> "Storage":
        return Storage(self._location, self._options, self._retries)

    def address(self, name: str) -> str:
        """For messages, so without a password."""
        return re.sub(r"(?<=://)[^/]*@", "", f"{self._location}/{name}")

    def manifest(self) -> Manifest:
        try:
            # Fewer tries than in mid-run: the likeliest cause is a mistyped address.
            content = self._persist(MANIFEST, lambda files, path: files.cat_file(path), min(self._retries, 4))
        except DamagedDatasetError:
            raise InputError(
                f"{self.address(MANIFEST)} does not exist. Give the address of a finished dataset's folder."
            ) from None
        return Manifest.from_json(content, self.address(MANIFEST))

    def index(self, manifest: Manifest) -> Index:
        """Fetched once to the user's cache, where all ranks and workers of a machine map the one copy."""
        size, sha256 = manifest.index["size"], str(manifest.index["sha256"])
        path = cache_folder() / "indexes" / f"{hashlib.sha256(sha256.encode()).hexdigest()[:32]}.h5"
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{path}.lock"):
            if damage_of(path, size, sha256):
                with atomic_path(path) as temporary:
                    with open(temporary, "wb") as file:
                        for start in range(0, size, _LARGEST_REQUEST):
                            file.write(self.read(INDEX, size, start, min(start + _LARGEST_REQUEST, size)))
                    if damage := damage_of(temporary, size, sha256):
                        raise DamagedDatasetError(f"{self.address(INDEX)} {damage}. {REPAIR}")
        return Index(path, manifest)

    def read(self, name: str, size: int, start: int, end: int) -> bytes:
        """Bytes `start` to `end` of a file that must have `size` in all."""
        if name not in self._sized:
            self._check_size(name, size, self._persist(name, lambda files, path: files.size(path), self._retries))
            self._sized.add(name)
        pieces = []
        while start < end:
            pieces.append(self._next_piece(name, size, start, end))
            start += len(pieces[-1])
        return b"".join(pieces)

    def _next_piece(self, name: str, size: int, start: int, end: int) -> bytes:
        if self._whole and self._whole[0] == name:
            return self._whole[1][start:end]

        def request(files: Any, path: str) -> bytes:
            allowed = self._request_bytes
            length = min(end - start, allowed)
            # What came before a drop is lost with it, so ask for less after each failure and more after each success.
            self._request_bytes = max(length // 4, _SMALLEST_REQUEST)
            piece: bytes = files.cat_file(path, start=start, end=start + length)
            if len(piece) == size > length:
                if self._whole is None and size > _LARGEST_REQUEST:
                    logger.warning("%s ignores range requests, which makes streaming slow.", self.address(""))
                self._whole, piece = (name, piece), piece[start:end]
            elif len(piece) != length:
                self._check_size(name, size, files.size(path))
                raise ConnectionError(f"{len(piece):,} bytes came in place of {length:,}")
            self._request_bytes = min(max(2 * length, allowed), _LARGEST_REQUEST)
            return piece

        return self._persist(name, request, self._retries)

    def _check_size(self, name: str, size: int, found: int | None) -> None:
        if found is not None and found != size:
            raise DamagedDatasetError(
                f"{self.address(name)} has {found:,} bytes where the manifest records {size:,}. {REPAIR}"
            )

    def _persist(self, name: str, action: Callable[[Any, str], _T], retries: int) -> _T:
        files, root = self._connection
        failures = 0
        while True:
            try:
                return action(files, f"{root}/{name}")
            except IebenchError:
                raise
            except Exception as error:  # each of fsspec's back ends has errors of its own
                # The HTTP back end reports every failure to learn a size as a missing file.
                cause = (error.__cause__ or error) if isinstance(error, FileNotFoundError) else error
                status = getattr(cause, "status", None)
                from_http = type(cause).__module__.startswith("aiohttp") or isinstance(cause, TimeoutError)
                if isinstance(error, FileNotFoundError) and (status == 404 or not from_http):
                    raise DamagedDatasetError(f"{self.address(name)} is missing. {REPAIR}") from None
                refused = (
                    status in (401, 403) or isinstance(error, PermissionError) or "Credentials" in type(error).__name__
                )
                if refused or failures >= retries:
                    remedy = "Check your credentials" if refused else "Check the address and the connection"
                    raise IebenchError(
                        f"Could not read {self.address(name)} in {failures + 1} tries: {cause!r}. {remedy}."
                    ) from error
                logger.info("Reading %s failed (%r); trying again.", self.address(name), cause)
                time.sleep(min(0.05 * 2**failures, 30))
                failures += 1

    @cached_property
    def _connection(self) -> tuple[Any, str]:
        if not is_url(self._location):
            return fsspec.filesystem("file"), os.path.abspath(self._location)
        options = {"skip_instance_cache": True, **self._options}
        if self._location.startswith(("http://", "https://")):
            from aiohttp import ClientTimeout

            timeout = ClientTimeout(total=None, sock_connect=_SILENT_SECONDS, sock_read=_SILENT_SECONDS)
            options["client_kwargs"] = {"timeout": timeout, "trust_env": True, **options.get("client_kwargs", {})}
        try:
            return fsspec.core.url_to_fs(self._location, **options)
        except ImportError as error:
            raise MissingDependencyError(f"Cannot read {self.address('')}: {error}") from None
        except ValueError as error:
            raise InputError(
                f"Cannot read {self.address('')}: {error}. Give a folder, or a URL that fsspec knows."
            ) from None
