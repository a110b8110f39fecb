"""A lock made of plain files, which a killed holder cannot keep.

Whoever wants the lock makes a file of their own beside it, and has the lock if they then see no other. The holder
writes its name into the file, and renews it every few seconds. A file is deleted only under its own unique name, so
two processes that both find a dead holder cannot take the lock from each other.
"""

import errno
import glob
import logging
import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_RENEWALS = 2.0
SECONDS_TO_LAPSE = 30.0


@contextmanager
def lease(path: Path) -> Iterator[None]:
    """Raises BlockingIOError, with the holder's file, once that holder is known to be alive."""
    own, ended, owner = _win(path), threading.Event(), os.getpid()
    threading.Thread(target=_renew, args=(own, ended), daemon=True).start()
    try:
        yield
    finally:
        if os.getpid() == owner:
            ended.set()
            with suppress(OSError):
                own.unlink()


def _win(path: Path) -> Path:
    stem, renewed = f".{path.name.lstrip('.')}.", dict[Path, float]()
    while True:
        own = path.with_name(stem + uuid.uuid4().hex)
        own.touch(exist_ok=False)
        try:
            now = own.stat().st_mtime  # by the file server's clock, which all machines share
            others = set(path.parent.glob(glob.escape(stem) + "[0-9a-f]" * 32)) - {own}
            if not [other for other in others if _stands(other, now, renewed)]:
                own.write_text(f"Process {os.getpid()} on {socket.gethostname()}\n{_identity('self')}\n", "utf-8")
                return own
        except BaseException:
            own.unlink(missing_ok=True)
            raise
        own.unlink(missing_ok=True)
        time.sleep(random.SystemRandom().uniform(0.02, 0.2))  # apart from a rival, even one with the same seed


def _stands(other: Path, now: float, renewed: dict[Path, float]) -> bool:
    """Whether it is too early to tell. A dead process's file is deleted, and a live holder's raises."""
    try:
        with open(other, encoding="utf-8", errors="replace") as file:  # opening gets past NFS's cache of file times
            holder, touched = file.read().splitlines(), os.fstat(file.fileno()).st_mtime
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ESTALE):
            return False
        raise
    is_alive = _is_alive(holder[1]) if len(holder) == 2 else None
    if is_alive is False or (is_alive is None and now - touched > SECONDS_TO_LAPSE):
        other.unlink(missing_ok=True)
        return False
    if is_alive or (holder and renewed.get(other, touched) != touched):
        raise BlockingIOError(errno.EAGAIN, "Another process holds the lock", str(other))
    if holder:
        if other not in renewed and now - touched > 2 * SECONDS_BETWEEN_RENEWALS:
            logger.info("The lock %s is taken over if its holder stays silent for %.0f s.", other, SECONDS_TO_LAPSE)
        renewed[other] = touched
    return True


def _is_alive(process: str) -> bool | None:
    """None if the process is another machine's or container's, or if this system cannot tell."""
    table, _, rest = process.partition(" ")
    if not table or table != _identity("self").partition(" ")[0]:
        return None
    return _identity(rest.partition(" ")[0]) == process


def _identity(pid: str) -> str:
    """Its table of processes, its number there, and its start, since numbers are reused. Empty if it is dead."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        table = f"{socket.gethostname()}/{boot}/{os.stat('/proc/self/ns/pid').st_ino}/{os.getuid()}"
        status = Path("/proc", pid, "stat").read_text(errors="replace")
    except OSError:
        return ""
    state, *fields = status.rpartition(")")[2].split()
    return "" if state == "Z" else f"{table} {status.split()[0]} {fields[18]}"


def _renew(own: Path, ended: threading.Event) -> None:
    while not ended.wait(SECONDS_BETWEEN_RENEWALS):
        try:
            os.utime(own)
        except FileNotFoundError:
            if not ended.is_set():
                logger.warning("The lock %s was lost, so a second process may be writing there. Stop one.", own)
            return
        except OSError:  # the file server may be back for the next renewal
            pass
