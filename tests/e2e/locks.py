"""Tests run side by side, and some share what they fetch or build under build/."""
import contextlib
import fcntl


@contextlib.contextmanager
def building(path):
    """Keeps other tests from making the same file or folder at the same time."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{path}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
