"""What all readers need to parse a file: decoding its text, and reporting damage."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager

from iebench.benchmark.errors import IebenchError
from iebench.render.mesh import MeshError

UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


@contextmanager
def parsing(name: str, kind: str) -> Iterator[None]:
    """Turn any exception from parsing a damaged file into a MeshError. Errors of the system pass through."""
    try:
        yield
    except (IebenchError, OSError, MemoryError):
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error)[:100]}"
        raise MeshError(f"{name} is not a valid {kind} file ({cause}). Export the mesh again.") from None


def without_byte_order_mark(content: bytes) -> bytes:
    """Strip the mark, and convert UTF-16 to UTF-8. Other encodings stay, since only names can be non-ASCII."""
    if content.startswith(UTF16_MARKS):
        return content.decode("utf-16", "replace").encode()
    return content.removeprefix(codecs.BOM_UTF8)


def decode_name(content: bytes) -> str:
    """A material or file name. Older Windows exporters write them in code page 1252."""
    try:
        return content.decode().strip()
    except UnicodeDecodeError:
        return content.decode("cp1252", "replace").strip()


def as_utf8(content: bytes) -> bytes:
    """The text in UTF-8 with line feeds, which is all that trimesh reads without a further package."""
    return without_byte_order_mark(content).decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n").encode()
