"""Ownership of sessions: one byte of a lock file each, which the kernel frees when we die."""

import contextlib
import errno
import fcntl
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar


class LockFile:
    """POSIX locks belong to a process, and closing any descriptor of the file drops them all.

    So the journals of one process share a single instance for each file, which also keeps
    them out of each other's sessions.
    """

    _open: ClassVar[dict[tuple[int, Path], "LockFile"]] = {}
    _guard = threading.Lock()

    def __init__(self, path: Path) -> None:
        self._key = (os.getpid(), path)
        self._descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
        self._users = 0
        self._held: set[int] = set()
        self._setting_up = threading.Lock()

    @classmethod
    def open(cls, path: Path) -> "LockFile":
        with cls._guard:
            file = cls._open.get((os.getpid(), path)) or cls(path)
            cls._open[file._key] = file
            file._users += 1
            return file

    def close(self) -> None:
        with self._guard:
            self._users -= 1
            if not self._users:
                del self._open[self._key]
                os.close(self._descriptor)

    @contextlib.contextmanager
    def setting_up(self) -> Iterator[None]:
        """Byte 0, held while a process checks or creates the journal."""
        with self._setting_up:
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX, 1, 0)
            try:
                yield
            finally:
                fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, 0)

    def take(self, number: int) -> bool:
        with self._guard:
            if number in self._held:
                return False
            try:
                fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, number)
            except OSError as error:
                if error.errno in (errno.EACCES, errno.EAGAIN):
                    return False
                raise
            self._held.add(number)
            return True

    def release(self, number: int) -> None:
        with self._guard:
            if number in self._held:
                self._held.remove(number)
                fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, number)
