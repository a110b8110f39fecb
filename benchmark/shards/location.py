"""A dataset's location, a path or a URL, and its files: read in ranges, and checked against the manifest."""

import hashlib
import logging
import os
import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from iebench.benchmark.errors import DamagedDatasetError, InputError
from iebench.benchmark.io.files import atomic_path, cache_folder, check_space, file_digest, write_atomically
from iebench.benchmark.io.locks import exclusive
from iebench.benchmark.io.remote.connection import Connection
from iebench.benchmark.io.remote.retries import without_secrets
from iebench.benchmark.named_benchmarks import Benchmark, benchmark_named
from iebench.benchmark.shards.index import INDEX, Index, check_agreement
from iebench.benchmark.shards.manifest import HASHES, MANIFEST, REPAIR, Manifest

logger = logging.getLogger(__name__)

DatasetPath = str | os.PathLike[str]
"""A dataset's folder or URL, or those of its manifest. A path may begin with `~` or `file://`.

`iebench:NAME` stands for a named benchmark's folder, once that is rendered.
"""

_LARGEST_REQUEST, _SMALLEST_REQUEST = 16 << 20, 1 << 10
_MISSING = "is missing"
_T = TypeVar("_T")


def damage_of(path: Path, size: int, sha256: str | None = None) -> str | None:
    """What is wrong with a file, if anything. Without `sha256` it is not read."""
    return _damage(path.stat().st_size if path.is_file() else None, lambda: file_digest(path), size, sha256)


def _damage(found: int | None, digest: Callable[[], str], size: int, sha256: str | None) -> str | None:
    if found is None:
        return _MISSING
    if found != size:
        return f"has {found:,} bytes where the manifest records {size:,}"
    return "was altered: its SHA-256 is not the manifest's" if sha256 and digest() != sha256 else None


def _is_signable(address: str) -> bool:
    """Elsewhere a question mark is part of a name."""
    return bool(re.search(r"(^|::)https?://", address, re.IGNORECASE))


def _folder_of(benchmark: Benchmark) -> Path:
    with suppress(OSError, InputError):
        folder = Path(os.fsdecode(benchmark.note.read_bytes()))
        if Manifest.read(folder).benchmark == benchmark.id:
            return folder
    source = "" if benchmark.is_procedural else ", shapenet='ShapeNetCore.v2'"
    raise InputError(
        f"The data of {benchmark.name} is not on this machine, or has moved. "
        f"Make or find it with `render_dataset(config={benchmark.name!r}{source})`."
    )


class Location:
    """A dataset's folder or URL.

    It holds a connection, which belongs to one process. `reopened` gives another process its own.
    """

    def __init__(self, place: DatasetPath, options: Mapping[str, Any] | None = None, retries: int = 10) -> None:
        if not isinstance(place, str | os.PathLike):
            raise InputError(f"A dataset is given by its folder or its URL, not as a {type(place).__name__}.")
        if benchmark := benchmark_named(place):
            place = _folder_of(benchmark)
        text = os.path.expanduser(os.fspath(place).removeprefix("file://"))
        text = re.sub(r"^(https?:/)(?!/)", r"\1/", text)  # a URL that was made a Path has lost a slash
        self.is_remote = bool(re.match(r"[A-Za-z][A-Za-z0-9+.-]+(://|::)", text))
        text, *query = text.partition("?") if _is_signable(text) else [text]
        folder = (os.path.dirname(text) if os.path.basename(text) == MANIFEST else text).rstrip("/") or "."
        self._given = "".join([folder, *query])
        self._shown = without_secrets(self._given) if self.is_remote else self._given
        self._location = self._given if self.is_remote else os.path.abspath(self._given)
        self._options, self._retries = dict(options or {}), retries
        self._sized: set[str] = set()
        self._request_bytes = _LARGEST_REQUEST
        self._whole: tuple[str, bytes] | None = None

    def __str__(self) -> str:
        """For messages, so without a password or a signature."""
        return self._shown

    @property
    def name(self) -> str:
        """The last part of the path or the URL. Results and checkpoints record no more than this."""
        if not self.is_remote:
            return os.path.basename(self._location)
        return re.sub(r"[^\w.-]+", "-", self._shown.partition("?")[0].rpartition("/")[2]).strip(".-") or "dataset"

    def reopened(self) -> "Location":
        return Location(self._location, self._options, self._retries)

    def address(self, name: str) -> str:
        return f"{self}/{name}"

    @property
    def folder(self) -> Path:
        """For all that reads at random."""
        if self.is_remote:
            raise InputError(
                f"{self} cannot be read at random, which needs a local dataset. Copy it to a folder, or read it in "
                "order with load(..., stream=True)."
            )
        return Path(self._given)

    def manifest(self) -> Manifest:
        if not self.is_remote:
            return Manifest.read(self.folder)
        try:
            # Fewer tries than in mid-run: the likeliest cause is a mistyped address.
            content = self._persist(MANIFEST, lambda: self._connection.read(MANIFEST), min(self._retries, 4))
        except DamagedDatasetError:
            raise InputError(
                f"{self.address(MANIFEST)} does not exist. Give the address of a finished dataset's folder."
            ) from None
        return Manifest.from_json(content, self.address(MANIFEST))

    def damage(self, name: str, size: int, sha256: str | None = None) -> str | None:
        if not self.is_remote:
            return damage_of(self.folder / name, size, sha256)

        def digest() -> str:
            running = hashlib.sha256()
            for block in self.blocks(name, size):
                running.update(block)
            return running.hexdigest()

        try:
            found = self._size(name)
        except DamagedDatasetError:
            return _damage(None, digest, size, sha256)
        return _damage(size if found is None else found, digest, size, sha256)

    def absent_splits(self, manifest: Manifest) -> list[str]:
        """Those that a copy leaves out. One that has lost only some shards, or has nothing else, is damaged."""

        def is_absent(split: str) -> bool:
            if not self.is_remote:
                return not (self.folder / split).exists()
            return all(self.damage(shard.path, shard.size) == _MISSING for shard in manifest.shards_of(split))

        absent = list(filter(is_absent, manifest.splits))
        return absent if len(absent) < len(manifest.splits) else []

    def check_shards(self, manifest: Manifest, splits: Iterable[str]) -> None:
        """That a local dataset has `splits`, with shards of the right sizes. Remote ones are checked when read."""
        for split in splits:
            for shard in manifest.shards_of(split):
                if not self.is_remote and (damage := self.damage(shard.path, shard.size)):
                    if split in (absent := self.absent_splits(manifest)):
                        held = ", ".join(name for name in manifest.splits if name not in absent)
                        raise InputError(
                            f"{self} is a copy without the split {split!r}: it holds only {held}. "
                            f"Copy the dataset's folder {split}/ into it."
                        )
                    raise DamagedDatasetError(f"{self.address(shard.path)} {damage}. {REPAIR}")

    def missing(self, name: str) -> DamagedDatasetError:
        message = f"{self.address(name)} {_MISSING}. {REPAIR}"
        if split := name.rpartition("/")[0]:
            message += f" If this is a copy without the split {split!r}, copy the dataset's folder {split}/ into it."
        return DamagedDatasetError(message)

    def index(self, manifest: Manifest) -> Index:
        """Checked whole, since labels and poses come from it.

        A remote one is fetched once to the user's cache, where all ranks and workers of a machine map the one copy.
        """
        size, sha256 = manifest.index.size, manifest.index.sha256
        if not self.is_remote and (damage := self.damage(INDEX, size, sha256)):
            raise DamagedDatasetError(
                f"{self.address(INDEX)} {damage}. Rebuild it with `inspect_dataset(DATASET, reindex=True)`."
            )
        path = self._fetch_index(size, sha256) if self.is_remote else Path(self._location, INDEX)
        check_agreement(manifest, path, self.address(MANIFEST))
        return Index(path, manifest)

    def _fetch_index(self, size: int, sha256: str) -> Path:
        path = cache_folder() / "indexes" / f"{hashlib.sha256(sha256.encode()).hexdigest()[:32]}.h5"
        path.parent.mkdir(parents=True, exist_ok=True)
        with exclusive(Path(f"{path}.lock")):
            if damage_of(path, size, sha256):
                self._download(INDEX, size, sha256, path)
        return path

    def _download(self, name: str, size: int, sha256: str, path: Path) -> None:
        with atomic_path(path) as temporary:
            with open(temporary, "wb") as file:
                file.writelines(self.blocks(name, size))
            if damage := damage_of(temporary, size, sha256):
                raise DamagedDatasetError(f"{self.address(name)} {damage}. {REPAIR}")

    def local_copy(self, without: Container[str] = ()) -> Path:
        """The dataset's folder. A remote one is first fetched into the user's cache, less the splits `without`."""
        if not self.is_remote:
            return self.folder
        manifest = self.manifest()
        content = manifest.to_json()
        folder = cache_folder() / "datasets" / hashlib.sha256(content.encode()).hexdigest()[:32] / self.name
        folder.mkdir(parents=True, exist_ok=True)
        with exclusive(folder.parent / "lock"):
            for split in manifest.splits:
                if split not in without:
                    self._fetch_split(manifest, split, folder)
            if damage_of(folder / INDEX, manifest.index.size, manifest.index.sha256):
                self._download(INDEX, manifest.index.size, manifest.index.sha256, folder / INDEX)
            if (hashes := manifest.hashes) and damage_of(folder / HASHES, hashes.size, hashes.sha256):
                with suppress(DamagedDatasetError):  # a copy may lack it, which its reader reports
                    self._download(HASHES, hashes.size, hashes.sha256, folder / HASHES)
            write_atomically(folder / MANIFEST, content)
        return folder

    def _fetch_split(self, manifest: Manifest, split: str, folder: Path) -> None:
        """A split gets its name only once it is whole. An interrupted fetch keeps the shards that it has."""
        whole, shards = folder / split, manifest.shards_of(split)
        target = whole if whole.is_dir() else folder / f".{split}"
        lacking = [shard for shard in shards if damage_of(target / Path(shard.path).name, shard.size)]
        if len(lacking) == len(shards) and all(self.damage(each.path, each.size) == _MISSING for each in shards):
            return  # the remote copy leaves this split out
        if size := sum(shard.size for shard in lacking):
            logger.info("Fetching %.1f MB of %s/%s into %s.", size / 1e6, self, split, folder)
            check_space(target, size)
        for shard in lacking:
            self._download(shard.path, shard.size, shard.sha256, target / Path(shard.path).name)
        target.replace(whole)

    def blocks(self, name: str, size: int) -> Iterator[bytes]:
        for start in range(0, size, _LARGEST_REQUEST):
            yield self.read(name, size, start, min(start + _LARGEST_REQUEST, size))

    def read(self, name: str, size: int, start: int, end: int) -> bytes:
        """Bytes `start` to `end` of a file that must have `size` in all."""
        if name not in self._sized:
            self._check_size(name, size, self._size(name))
            self._sized.add(name)
        pieces = []
        while start < end:
            pieces.append(self._next_piece(name, size, start, end))
            start += len(pieces[-1])
        return b"".join(pieces)

    def _next_piece(self, name: str, size: int, start: int, end: int) -> bytes:
        if self._whole and self._whole[0] == name:
            return self._whole[1][start:end]

        def request() -> bytes:
            allowed = self._request_bytes
            length = min(end - start, allowed)
            # What came before a drop is lost with it, so ask for less after each failure and more after each success.
            self._request_bytes = max(length // 4, _SMALLEST_REQUEST)
            piece = self._connection.read(name, start, start + length)
            if len(piece) == size > length:
                if self._whole is None and size > _LARGEST_REQUEST:
                    logger.warning("%s ignores range requests, which makes streaming slow.", self)
                self._whole, piece = (name, piece), piece[start:end]
            elif len(piece) != length:
                self._check_size(name, size, self._connection.size(name))
                raise ConnectionError(f"{len(piece):,} bytes came in place of {length:,}")
            self._request_bytes = min(max(2 * length, allowed), _LARGEST_REQUEST)
            return piece

        return self._persist(name, request, self._retries)

    def _check_size(self, name: str, size: int, found: int | None) -> None:
        if found is not None and (damage := _damage(found, str, size, None)):
            raise DamagedDatasetError(f"{self.address(name)} {damage}. {REPAIR}")

    def _size(self, name: str) -> int | None:
        return self._persist(name, lambda: self._connection.size(name), self._retries)

    def _persist(self, name: str, request: Callable[[], _T], retries: int) -> _T:
        try:
            return self._connection.persist(name, request, retries)
        except FileNotFoundError:
            raise self.missing(name) from None

    @cached_property
    def _connection(self) -> Connection:
        return Connection(self._location, self._options, str(self))
