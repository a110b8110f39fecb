"""Listing and reading zip and tar archives, within limits. No member is ever extracted under its own name."""

import bz2
import errno
import gzip
import io
import lzma
import posixpath
import re
import stat
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

from iebench.benchmark.errors import InputError
from iebench.benchmark.progress import Progress, no_progress

MAX_FILE_BYTES = 512 << 20
MAX_EXPANSION = 200
ALWAYS_ALLOWED_BYTES = 1 << 30
"""An archive may unpack to `MAX_EXPANSION` times its size, or to this if it is more."""

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
STORED, DEFLATED, LINK = zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, -1
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, lzma.LZMAError, zlib.error, EOFError, RecursionError)
_LARGEST_READ = 16 << 20


class FileEntry(NamedTuple):
    """The size and position of a file in an archive or folder. With it, a worker reads the file without a listing."""

    size: int
    offset: int = 0
    packed_size: int = 0
    method: int = STORED
    crc: int = 0
    part: int = 0
    """The number of its archive, if the input consists of several."""


def archive_format(path: Path) -> str:
    """`zip`, `tar` or `compressed tar`, by content."""
    with open(path, "rb") as file:
        start = file.read(512)
    if start.startswith(b"PK"):
        return "zip"
    if start[257:262] == b"ustar":
        return "tar"
    if start.startswith(tuple(_DECOMPRESSORS)):
        return "compressed tar"
    raise InputError(f"{path} is neither a folder nor a zip or tar archive. Give one of those.")


def zip_directory(path: Path) -> list[zipfile.ZipInfo]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
    except (*_DAMAGE, NotImplementedError, ValueError) as error:
        if isinstance(fault := error.__context__, OSError) and fault.errno != errno.EINVAL:
            raise fault from None  # zipfile reports a failed read as a bad zip
        with open(path, "rb") as file:
            if file.read(24).startswith(b"version https://git-lfs"):
                raise InputError(f"{path} is a Git LFS pointer, not a zip. Run `git lfs pull` there.") from None
        raise _damaged(path, error) from None
    for member in members:
        _checked_name(path, member.filename, 0, 0)
    return members


def zip_entry(member: zipfile.ZipInfo) -> FileEntry:
    offset = max(member.header_offset, 0)
    return FileEntry(member.file_size, offset, member.compress_size, member.compress_type, member.CRC)


def walk_zip(path: Path) -> Iterator[tuple[str, FileEntry]]:
    members = zip_directory(path)
    _check_expansion(path, sum(member.file_size for member in members))
    for member in members:
        name = _checked_name(path, member.filename, member.file_size, MAX_FILE_BYTES)
        if member.filename.endswith(("/", "\\")):
            continue
        if member.flag_bits & 1 or member.compress_type not in (STORED, DEFLATED):
            raise InputError(f"{path} is encrypted or compressed in a rare way. Unpack it and give the folder.")
        entry = zip_entry(member)
        if stat.S_ISLNK(member.external_attr >> 16):
            with open(path, "rb") as file:
                _check_link(path, name, read_zip_member(file, entry, name).decode(errors="replace"), relative=True)
            entry = FileEntry(0, method=LINK)
        yield name, entry


def read_zip_member(file: IO[bytes], entry: FileEntry, name: str) -> bytes:
    try:
        file.seek(entry.offset + 26)
        file.seek(sum(struct.unpack("<HH", file.read(4))), io.SEEK_CUR)
        content = file.read(min(entry.packed_size, 2 * entry.size + 1024))
        if entry.method == DEFLATED:
            content = zlib.decompressobj(-zlib.MAX_WBITS).decompress(content, entry.size + 1)
    except (struct.error, zlib.error, OverflowError, ValueError, OSError) as error:
        if isinstance(error, OSError) and error.errno != errno.EINVAL:  # which a wild offset gives
            raise
        raise _damaged(name, error) from None
    if len(content) != entry.size or zlib.crc32(content) != entry.crc:
        raise _damaged(name, "wrong checksum")
    return content


def walk_tar(
    path: Path, largest: int = MAX_FILE_BYTES, progress: Progress = no_progress
) -> Iterator[tuple[str, FileEntry, Iterator[bytes]]]:
    """Yield each file's name, its entry, and its content in blocks. Use the blocks before taking the next file.

    A compressed archive is decompressed once, front to back. `progress` counts the archive's bytes.
    """
    total = path.stat().st_size
    with open(path, "rb") as file:
        start = file.read(262)
        file.seek(0)
        openers = [opener for magic, opener in _DECOMPRESSORS.items() if start.startswith(magic)]
        stream = _TarStream(openers[0](file) if openers and start[257:] != b"ustar" else file, path)
        try:
            archive = tarfile.TarFile(fileobj=cast(IO[bytes], stream))
            while member := archive.next():
                cast(Any, archive).members.clear()  # tarfile would keep all five million headers
                name = _checked_name(path, member.name, member.size, largest)
                _check_expansion(path, member.offset_data + member.size)
                progress(min(file.tell(), total - 1), total)
                if member.issym() or member.islnk():
                    _check_link(path, name, member.linkname, relative=member.issym())
                    yield name, FileEntry(0, method=LINK), iter(())
                elif member.issparse():
                    raise InputError(f"{path} stores {name} as a sparse file. Unpack it and give the folder.")
                elif member.isreg():
                    yield name, FileEntry(member.size, member.offset_data), stream.blocks(member.size)
            stream.check_end()
        except (*_DAMAGE, ValueError) as error:
            raise error if isinstance(error, InputError) else _damaged(path, error) from None
    progress(total, total)


class _TarStream:
    """The decompressed bytes for tarfile to read. It limits their size, and reports damage as InputError."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        self._file, self._path, self._last = file, path, b""
        self.tell = file.tell

    def seek(self, position: int) -> None:
        _check_expansion(self._path, position)
        self._guarded(self._file.seek, position)

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _LARGEST_READ:
            raise _damaged(self._path, f"a header of {size:,} bytes")
        self._last = self._guarded(self._file.read, size)
        return self._last

    def blocks(self, size: int) -> Iterator[bytes]:
        while size:
            if not (block := self.read(min(size, _LARGEST_READ))):
                raise _damaged(self._path, "it ends inside a file")
            size -= len(block)
            yield block

    def check_end(self) -> None:
        """tarfile takes a missing or garbled header for the end, and gzip checks its sum only at the last byte."""
        if self._last != bytes(tarfile.BLOCKSIZE):
            raise _damaged(self._path, "its end marker is missing")
        while self.read(_LARGEST_READ):
            _check_expansion(self._path, self.tell())

    def _guarded(self, action: Callable[[int], Any], argument: int) -> Any:
        try:
            return action(argument)
        except _DAMAGE as error:
            raise _damaged(self._path, error) from None
        except OSError as error:
            if error.errno is None and isinstance(self._file, bz2.BZ2File):  # it has no error type of its own
                raise _damaged(self._path, error) from None
            raise


def _damaged(what: Path | str, cause: object) -> InputError:
    return InputError(f"{what} is damaged or cut short ({cause}). Download or copy the archive again.")


def _check_expansion(path: Path, unpacked: int) -> None:
    if unpacked > ALWAYS_ALLOWED_BYTES and unpacked > MAX_EXPANSION * path.stat().st_size:
        raise InputError(
            f"{path} unpacks to more than {MAX_EXPANSION} times its size. If you trust it, give it unpacked."
        )


def leaves_root(path: str) -> bool:
    return bool(re.match(r"/|[A-Za-z]:/|\.\.(/|$)", posixpath.normpath(path.replace("\\", "/"))))


def _checked_name(path: Path, stored_name: str, size: int, largest: int) -> str:
    name = posixpath.normpath(stored_name.replace("\\", "/"))
    if leaves_root(name):
        raise InputError(f"{path} holds {stored_name!r}, which points outside the archive. Pack it again without it.")
    if not 0 <= size <= largest:
        raise InputError(f"{path} holds {name}, of {size:,} bytes; the limit is {largest:,}. Pack it again without it.")
    return name


def _check_link(path: Path, name: str, target: str, relative: bool) -> None:
    target = target.replace("\\", "/")
    if leaves_root(posixpath.join(posixpath.dirname(name) if relative else "", target)):
        raise InputError(f"{path} holds the link {name}, which points outside the archive. Pack it again without it.")
