"""The usual runner: each task in a forked process of its own, all at once, with one deadline."""

import contextlib
import faulthandler
import gc
import logging
import mmap
import multiprocessing
import os
import struct
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import NamedTuple

import torch

from stoker.frontend.owned_generators import generators_in
from stoker.rng.locks import unlock_generators
from stoker.system import facilities, forks
from stoker.system.mappings import holders_to_search
from stoker.system.sandbox import Uncopied, enter_sandbox
from stoker.tools.doctor.isolation.write_guard import WriteGuard
from stoker.tools.doctor.reader import ReadFailure, describe_error
from stoker.tools.doctor.tasks import OUT_OF_TIME, ProbeStopped, ProbeTask, TaskResult

# A read is given up when it has taken this share of the time, and far longer than those before.
_STALL_SHARE = 1 / 3
_STALL_FACTOR = 10
_MOST_ATTEMPTS = 4
_POLL_SECONDS = 0.1
# How code fails on a descriptor that the sandbox has made read-only or useless.
_SANDBOX_ERRORS = (
    "bad file descriptor",
    "is a directory",
    "permission denied",
    "disk i/o",
    "readonly",
    "is locked",
)

# The read's start time, the longest finished read or -1, and the location's length and text.
_HEARTBEAT_LAYOUT = struct.Struct("ddH1000s")


class _Done:
    """The last message of a process that ran its task to the end."""


def run_forked(tasks: list[ProbeTask], seconds: float) -> dict[ProbeTask, TaskResult]:
    """Raises OSError if this process cannot fork."""
    deadline = time.monotonic() + seconds
    # All tasks share this, so that one bad sample does not end each of them in turn.
    skipped: dict[str, ReadFailure] = {}
    with tempfile.TemporaryDirectory(prefix="stoker-", ignore_cleanup_errors=True) as scratch:
        sandbox = partial(enter_sandbox, scratch=scratch, holders=holders_to_search())
        processes = [_TaskProcess(task, skipped, scratch, deadline, sandbox) for task in tasks]
        try:
            for process in processes:
                process.start()
            while running := {process.pipe: process for process in processes if process.pipe}:
                for pipe in wait(list(running), _POLL_SECONDS):
                    running[pipe].receive()  # type: ignore[index]
                for process in running.values():
                    process.supervise(seconds)
        finally:
            for process in processes:
                process.stop()
            for process in processes:
                process.close()
    return {process.task: process.result for process in processes}


class _ReadInProgress(NamedTuple):
    # The location is None between reads.
    location: str | None
    waited: float
    longest: float | None


class _Heartbeat:
    """Tells the parent which sample a child is reading.

    It is a mapped file, because a message for each read would be slow.
    """

    def __init__(self, path: str) -> None:
        with open(path, "a+b") as file:
            file.truncate(_HEARTBEAT_LAYOUT.size)
            self._memory = mmap.mmap(file.fileno(), _HEARTBEAT_LAYOUT.size)
        self.reset()

    def reset(self) -> None:
        self._since, self._longest = 0.0, -1.0
        self._write(None)

    def announce(self, location: str | None) -> None:
        """Marks the start of a read, or with None its end."""
        now = time.monotonic()
        if location is None:
            self._longest = max(self._longest, now - self._since)
        self._since = now
        self._write(location)

    def read(self) -> _ReadInProgress:
        since, longest, length, text = _HEARTBEAT_LAYOUT.unpack(self._memory[:])
        location = text[:length].decode(errors="replace") or None
        return _ReadInProgress(
            location, time.monotonic() - since if location else 0, None if longest < 0 else longest
        )

    def close(self) -> None:
        self._memory.close()

    def _write(self, location: str | None) -> None:
        text = (location or "").encode(errors="replace")[:1000]
        self._memory[:] = _HEARTBEAT_LAYOUT.pack(self._since, self._longest, len(text), text)


class _TaskProcess:
    """The parent's handle on one task. It forks again after a sample that crashes or hangs."""

    def __init__(
        self,
        task: ProbeTask,
        skipped: dict[str, ReadFailure],
        scratch: str,
        deadline: float,
        sandbox: Callable[[int], Uncopied],
    ) -> None:
        self.task = task
        self.result = TaskResult(stop_reason="there was no time left")
        self.pipe: Connection | None = None
        self._context = forks.fork_context()
        self._skipped = skipped
        self._sandbox = sandbox
        self._uncopied = Uncopied()
        self._scratch = scratch
        self._deadline = deadline
        self._processes: list[multiprocessing.process.BaseProcess] = []
        self._heartbeat_path = os.path.join(scratch, f"heartbeat-{id(self)}")
        self._heartbeat = _Heartbeat(self._heartbeat_path)

    def start(self) -> None:
        if time.monotonic() >= self._deadline:
            return
        self._heartbeat.reset()
        pipe, sender = self._context.Pipe(duplex=False)
        process = self._context.Process(target=self._main, args=(sender,))
        with sender, forks.postpone_ctrl_c(), warnings.catch_warnings():
            # Python warns of locks that other threads hold. The deadline covers those.
            warnings.simplefilter("ignore", DeprecationWarning)
            process.start()
            self._processes.append(process)
            self.pipe, self.result = pipe, TaskResult()

    def receive(self) -> None:
        assert self.pipe is not None
        try:
            record = self.pipe.recv()
        except (EOFError, OSError):
            self.stop()
            ending = self._reap()
            if forks.is_memory_fault(self._processes[-1].exitcode) and self._uncopied.memory:
                reason = "seems to write to shared memory that is too large for the doctor to copy"
                self._skip_current_read(reason, is_doubtful=True)
            else:
                reason = f"ends its process ({ending})"
                self._skip_current_read(reason, is_doubtful=not facilities.IS_FORK_SAFE)
            return
        if isinstance(record, _Done):
            self.stop()
        elif isinstance(record, Uncopied):
            self._uncopied = record
        elif isinstance(record, ReadFailure) and self._is_caused_by_sandbox(record):
            reason = f"uses an open file that the doctor cannot copy, and so {record.reason}"
            self.result.add(replace(record, reason=reason, is_doubtful=True))
        else:
            self.result.add(record)

    def supervise(self, seconds: float) -> None:
        """Stops the process at the deadline, or restarts it if a read has stalled."""
        if self.pipe is None:
            return
        location, waited, longest = self._heartbeat.read()
        stall_seconds = seconds * _STALL_SHARE
        if time.monotonic() >= self._deadline:
            self.stop()
            self.result.stop_reason = OUT_OF_TIME
            if location is not None and waited > stall_seconds:
                reason = f"did not return within the doctor's {seconds:g} s"
                self.result.add(ReadFailure(location, reason, is_doubtful=True))
                self.result.stop_reason = f"{location} {reason}"
        elif longest is not None and waited > max(stall_seconds, _STALL_FACTOR * longest):
            self.stop()
            self._skip_current_read(
                f"did not return within {stall_seconds:.2g} s", is_doubtful=True
            )

    def stop(self) -> None:
        """Ends the process and its workers, whatever they are doing."""
        if self.pipe is not None:
            self.pipe.close()
            self.pipe = None
            process = self._processes[-1]
            assert process.pid
            process.kill()
            forks.kill_group(process.pid)

    def close(self) -> None:
        self._reap()
        self._heartbeat.close()
        for process in self._processes:
            with contextlib.suppress(ValueError):
                process.close()

    def _is_caused_by_sandbox(self, failure: ReadFailure) -> bool:
        is_alike = any(words in failure.reason.lower() for words in _SANDBOX_ERRORS)
        return self._uncopied.files and is_alike and failure.file is None

    def _reap(self) -> str:
        """Waits a moment for the processes, and describes how the last one ended.

        One that is stuck in the kernel is left behind.
        """
        limit = time.monotonic() + 1
        while any(p.exitcode is None for p in self._processes) and time.monotonic() < limit:
            time.sleep(0.002)
        return forks.describe_exit((self._processes[-1].exitcode or 0) if self._processes else 0)

    def _skip_current_read(self, reason: str, is_doubtful: bool) -> None:
        """Records the read in progress as failed, and starts the task again without it."""
        location = self._heartbeat.read().location
        subject = location or f"the code of {self.task.readers[0].name}"
        self.result.stop_reason = f"{subject} {reason}"
        if location is not None:
            failure = ReadFailure(location, reason, is_doubtful=is_doubtful)
            self.result.add(self._skipped.setdefault(location, failure))
            if len(self._processes) < _MOST_ATTEMPTS:
                self.start()

    def _main(self, pipe: Connection) -> None:
        """Runs in the child."""
        try:
            _set_up_child(self._scratch, self._deadline - time.monotonic())
            unlock_generators(generators_in(*(reader.dataset for reader in self.task.readers)))
            try:
                pipe.send(self._sandbox(pipe.fileno()))
            except Exception as error:
                pipe.send(
                    ProbeStopped(f"your files could not be protected ({describe_error(error)})")
                )
            else:
                self._run_task(pipe)
            pipe.send(_Done())
        finally:
            # The parent's exit handlers and finalizers must not run here.
            os._exit(1)

    def _run_task(self, pipe: Connection) -> None:
        sys.stdout = sys.stderr = open(os.devnull, "w", encoding="utf-8")  # noqa: SIM115
        heartbeat = _Heartbeat(self._heartbeat_path)
        for reader in self.task.readers:
            reader.skipped = self._skipped
            reader.announce = heartbeat.announce
        with WriteGuard().installed(is_sandboxed=True):
            for record in self.task.run():
                pipe.send(record)


def _set_up_child(scratch: str, seconds: float) -> None:
    forks.lead_own_group(max(seconds, 0) + 1)
    faulthandler.disable()
    gc.freeze()
    # OpenMP's threads do not survive a fork, and a parallel region would wait for them.
    torch.set_num_threads(1)
    logging.disable()
    warnings.simplefilter("ignore")
    tempfile.tempdir = scratch
