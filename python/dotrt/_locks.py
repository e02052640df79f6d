"""Locks that are released in the child after a fork."""

from __future__ import annotations

import os
import threading
import weakref

_locks: weakref.WeakSet[threading.Lock] = weakref.WeakSet()


def new_lock() -> threading.Lock:
    lock = threading.Lock()
    _locks.add(lock)
    return lock


def _release_all() -> None:
    """The threads that held the locks do not exist in the child."""
    for lock in _locks:
        if lock.locked():
            lock.release()


os.register_at_fork(after_in_child=_release_all)
