"""One object's files, read straight from a zip.

A synset's directory has up to 200,000 entries and takes a second to parse, so it is parsed once, when objects are
listed. Each object then carries the positions of its own few members.
"""

import stat
import struct
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path

from iebench.benchmark.errors import InputError
from iebench.render.mesh import MeshError
from iebench.render.sources.assets import Assets, UnavailableFileError, leaves_root, match_spelling
from iebench.render.sources.limits import EXPANSION_ALLOWANCE, MAX_EXPANSION, check_file_size

_ENTRY = struct.Struct("<QQQIH?H")  # offset, packed size, size, CRC-32, method, is a link, length of the name
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # signature, lengths of the name and of the extra field


def read_directory(path: Path) -> list[zipfile.ZipInfo]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
    except OSError as error:
        raise InputError(f"{path} cannot be read ({error.strerror or error}).") from None
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        with open(path, "rb") as file:
            if file.read(24).startswith(b"version https://git-lfs"):
                raise InputError(f"{path} is a Git LFS pointer, not a zip. Run `git lfs pull` there.") from None
        raise InputError(f"{path} is not a zip archive, or is cut short. Download it again.") from None
    for member in members:
        if leaves_root(member.filename):
            raise InputError(
                f"{path} is refused: its member {member.filename!r} points outside the archive. Download it again."
            )
    return members


def pack_members(members: Iterable[tuple[str, zipfile.ZipInfo]]) -> bytes:
    """Where the named members lie, in a form that costs a few hundred bytes an object."""
    table = bytearray()
    for name, info in members:
        encoded, is_link = name.encode(), stat.S_ISLNK(info.external_attr >> 16)
        place = (max(info.header_offset, 0), info.compress_size, info.file_size)
        table += _ENTRY.pack(*place, info.CRC, info.compress_type, is_link, len(encoded)) + encoded
    return bytes(table)


class ZipAssets(Assets):
    def __init__(self, archive: Path, table: bytes) -> None:
        self._archive = archive
        self._members: dict[str, list[int]] = {}
        position = 0
        while position < len(table):
            *entry, length = _ENTRY.unpack_from(table, position)
            position += _ENTRY.size + length
            self._members[table[position - length : position].decode()] = entry

    def locate(self, path: str) -> str | None:
        return path if path in self._members else match_spelling(path, self._members)

    def read(self, path: str) -> bytes:
        if path not in self._members:
            raise UnavailableFileError(f"{path} is missing or is not a file")
        offset, packed_size, size, crc, method, is_link = self._members[path]
        name = f"{path} in {self._archive.name}"
        if is_link:
            raise UnavailableFileError(f"{path} is a link inside an archive and was refused")
        if method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise MeshError(f"{name} is packed by a method other than deflate. Unpack the archive first.")
        check_file_size(name, max(size, packed_size))
        if size > max(EXPANSION_ALLOWANCE, MAX_EXPANSION * packed_size):
            raise MeshError(f"{name} would expand more than {MAX_EXPANSION} times, to {size:,} bytes, and was refused.")
        try:
            with open(self._archive, "rb") as file:
                file.seek(offset)
                _, name_length, extra_length = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
                file.seek(name_length + extra_length, 1)
                content = file.read(packed_size)
            if method == zipfile.ZIP_DEFLATED:
                content = zlib.decompressobj(-zlib.MAX_WBITS).decompress(content, size + 1)
            if len(content) == size and zlib.crc32(content) == crc:
                return content
        except OSError as error:
            raise MeshError(f"{name} cannot be read ({error.strerror}).") from None
        except (zlib.error, struct.error, OverflowError, ValueError):
            pass
        raise MeshError(f"{name} is damaged or encrypted. Download the archive again.")
