"""Hides on Linux what the system in STOKER_TEST_LIKE lacks, in each Python with this on its path.

Other libraries still take their branches for Linux, so most names are hidden only from stoker and
its tests. `sys.platform` stays as it is.
"""

import ctypes
import errno
import mmap
import multiprocessing.context
import os
import signal
import sys
import time

_NOT_ON_MACOS = {
    os: "memfd_create sched_getaffinity sched_setaffinity getxattr setxattr posix_fadvise",
    mmap: "MADV_HUGEPAGE",
}
_NOT_ON_WINDOWS = {
    os: "fork register_at_fork pread pwrite pwritev writev getuid geteuid seteuid getgid chown"
    " fchmod setsid killpg mkfifo wait sysconf statvfs major minor makedev getloadavg nice openpty"
    " O_NOFOLLOW O_NONBLOCK O_ACCMODE O_CLOEXEC O_DIRECTORY O_TMPFILE",
    signal: "SIGKILL SIGBUS SIGALRM SIGHUP SIGPIPE SIGCHLD SIGUSR1 SIGSTOP alarm setitimer"
    " ITIMER_REAL pthread_kill pthread_sigmask",
    mmap: "MAP_SHARED MAP_PRIVATE MAP_ANONYMOUS PROT_READ PROT_WRITE",
    time: "clock_gettime tzset",
}
_OURS = "stoker", "tests", "__main__", "__mp_main__"


def _package_of(frame):
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _only_passes_on(frame):
    """The standard library opens files for its caller, as does the doctor's hook on `open`."""
    is_hook = frame.f_globals.get("__name__") == "stoker.tools.doctor.hooks"
    return is_hook or _package_of(frame) in sys.stdlib_module_names


def _hide_names(module, names):
    hidden = {name: vars(module).pop(name) for name in names.split() if name in vars(module)}

    def look_up(name):
        caller = sys._getframe(1)
        # Undoing a patch would bring the name back.
        is_patch = caller.f_globals.get("__name__") == "_pytest.monkeypatch"
        if name not in hidden or is_patch or _package_of(caller) in _OURS:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return hidden[name]

    module.__getattr__ = look_up


def _hide_folders(*folders):
    def audit(event, arguments):
        if event not in ("open", "os.listdir", "os.scandir"):
            return
        if not str(arguments[0]).startswith(folders):
            return
        caller = sys._getframe(1)
        while caller.f_back and _only_passes_on(caller):
            caller = caller.f_back
        if _package_of(caller) in _OURS:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), arguments[0])

    sys.addaudithook(audit)


def _be_like_macos():
    import fcntl
    import resource

    for module, names in _NOT_ON_MACOS.items():
        _hide_names(module, names)
    _hide_names(fcntl, "F_OFD_GETLK F_OFD_SETLK")
    _hide_names(resource, "RUSAGE_THREAD")
    _hide_folders("/proc/", "/sys/")


def _be_like_windows():
    # On Linux it needs the modules that are hidden next.
    import psutil  # noqa: F401

    sys.modules.update(fcntl=None, resource=None)
    for module, names in _NOT_ON_WINDOWS.items():
        _hide_names(module, f"{names} {_NOT_ON_MACOS.get(module, '')}")
    _hide_folders("/proc/", "/sys/", "/dev/fd")
    del multiprocessing.context._concrete_contexts["fork"]
    multiprocessing.get_all_start_methods = lambda: ["spawn"]


{"macos": _be_like_macos, "windows": _be_like_windows}[os.environ["STOKER_TEST_LIKE"]]()
ctypes.CDLL.memfd_create = None
multiprocessing.context._default_context._default_context = multiprocessing.get_context("spawn")
