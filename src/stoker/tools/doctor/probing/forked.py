"""Each probe in a forked process of its own, all at once and with one deadline."""

import contextlib
import faulthandler
import gc
import logging
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection, wait

import torch

from stoker.system.interrupts import ctrl_c_postponed
from stoker.tools.doctor.patient import Failure, describe
from stoker.tools.doctor.probing.guard import Guard
from stoker.tools.doctor.probing.pulse import Pulse
from stoker.tools.doctor.probing.seal import Withheld, holders_to_search, seal
from stoker.tools.doctor.probing.tasks import OUT_OF_TIME, Outcome, Task, Trouble

# A read is given up when it has taken this share of the time, and far longer than those before.
_STALL_SHARE = 1 / 3
_STALL_FACTOR = 10
_MOST_ATTEMPTS = 4
_TICK = 0.1
# How code fails on a descriptor that the seal has made read-only or useless.
_REFUSALS = (
    "bad file descriptor",
    "is a directory",
    "permission denied",
    "disk i/o",
    "readonly",
    "is locked",
)


class _Done:
    pass


def run_forked(tasks: list[Task], seconds: float) -> dict[Task, Outcome]:
    deadline = time.monotonic() + seconds
    # Shared by all, so that each probe need not die of the same sample.
    avoided: dict[str, Failure] = {}
    with tempfile.TemporaryDirectory(prefix="stoker-", ignore_cleanup_errors=True) as scratch:
        sealer = partial(seal, scratch=scratch, holders=holders_to_search())
        children = [_Child(task, avoided, scratch, deadline, sealer) for task in tasks]
        try:
            for child in children:
                child.start()
            while running := {child.pipe: child for child in children if child.pipe}:
                for pipe in wait(list(running), _TICK):
                    running[pipe].receive()  # type: ignore[index]
                for child in running.values():
                    child.supervise(seconds)
        finally:
            for child in children:
                child.stop()
            for child in children:
                child.close()
    return {child.task: child.outcome for child in children}


class _Child:
    def __init__(
        self,
        task: Task,
        avoided: dict[str, Failure],
        scratch: str,
        deadline: float,
        sealer: Callable[[int], Withheld],
    ) -> None:
        self.task = task
        self.outcome = Outcome(trouble="there was no time left")
        self.pipe: Connection | None = None
        self._avoided = avoided
        self._sealer = sealer
        self._withheld = Withheld()
        self._scratch = scratch
        self._deadline = deadline
        self._processes: list[multiprocessing.process.BaseProcess] = []
        self._pulse_path = os.path.join(scratch, f"pulse-{id(self)}")
        self._pulse = Pulse(self._pulse_path)

    def start(self) -> None:
        if time.monotonic() >= self._deadline:
            return
        self._pulse.reset()
        context = multiprocessing.get_context("fork")
        pipe, sender = context.Pipe(duplex=False)
        process = context.Process(target=self._run, args=(sender,))
        with sender, ctrl_c_postponed(), warnings.catch_warnings():
            # Python warns of locks that other threads hold. The deadline covers those.
            warnings.simplefilter("ignore", DeprecationWarning)
            process.start()
            self._processes.append(process)
            self.pipe, self.outcome = pipe, Outcome()

    def receive(self) -> None:
        assert self.pipe is not None
        try:
            note = self.pipe.recv()
        except (EOFError, OSError):
            self.stop()
            ending = self._reap()
            is_fault = self._processes[-1].exitcode in (-signal.SIGSEGV, -signal.SIGBUS)
            if is_fault and self._withheld.memory:
                reason = "seems to write to shared memory that is too large for the doctor to copy"
                self._give_up(reason, is_doubtful=True)
            else:
                self._give_up(f"ends its process ({ending})", is_doubtful=False)
            return
        if isinstance(note, _Done):
            self.stop()
        elif isinstance(note, Withheld):
            self._withheld = note
        elif isinstance(note, Failure) and self._is_refusal(note):
            reason = f"uses an open file that the doctor cannot copy, and so {note.reason}"
            self.outcome.add(replace(note, reason=reason, is_doubtful=True))
        else:
            self.outcome.add(note)

    def supervise(self, seconds: float) -> None:
        if self.pipe is None:
            return
        spot, waited, longest = self._pulse.feel()
        patience = seconds * _STALL_SHARE
        if time.monotonic() >= self._deadline:
            self.stop()
            self.outcome.trouble = OUT_OF_TIME
            if spot is not None and waited > patience:
                reason = f"did not return within the doctor's {seconds:g} s"
                self.outcome.add(Failure(spot, reason, is_doubtful=True))
                self.outcome.trouble = f"{spot} {reason}"
        elif longest is not None and waited > max(patience, _STALL_FACTOR * longest):
            self.stop()
            self._give_up(f"did not return within {patience:.2g} s", is_doubtful=True)

    def stop(self) -> None:
        """Ends the process and its workers, whatever they are doing."""
        if self.pipe is not None:
            self.pipe.close()
            self.pipe = None
            process = self._processes[-1]
            assert process.pid
            process.kill()
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)

    def close(self) -> None:
        self._reap()
        self._pulse.close()
        for process in self._processes:
            with contextlib.suppress(ValueError):
                process.close()

    def _is_refusal(self, failure: Failure) -> bool:
        is_alike = any(words in failure.reason.lower() for words in _REFUSALS)
        return self._withheld.files and is_alike and failure.file is None

    def _reap(self) -> str:
        """How the last process ended. One that is stuck in the kernel is not waited for."""
        limit = time.monotonic() + 1
        while any(p.exitcode is None for p in self._processes) and time.monotonic() < limit:
            time.sleep(0.002)
        code = (self._processes[-1].exitcode or 0) if self._processes else 0
        return f"exit status {code}" if code >= 0 else signal.strsignal(-code) or f"signal {-code}"

    def _give_up(self, reason: str, is_doubtful: bool) -> None:
        """On the read in progress. The probe starts again without it."""
        spot = self._pulse.feel().spot
        subject = spot or f"the code of {self.task.patients[0].name}"
        self.outcome.trouble = f"{subject} {reason}"
        if spot is not None:
            failure = Failure(spot, reason, is_doubtful=is_doubtful)
            self.outcome.add(self._avoided.setdefault(spot, failure))
            if len(self._processes) < _MOST_ATTEMPTS:
                self.start()

    def _run(self, pipe: Connection) -> None:
        try:
            _enter(self._scratch, self._deadline - time.monotonic())
            try:
                pipe.send(self._sealer(pipe.fileno()))
            except Exception as error:
                pipe.send(Trouble(f"your files could not be protected ({describe(error)})"))
            else:
                self._probe(pipe)
            pipe.send(_Done())
        finally:
            # The parent's exit handlers and finalizers must not run here.
            os._exit(1)

    def _probe(self, pipe: Connection) -> None:
        sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
        pulse = Pulse(self._pulse_path)
        for patient in self.task.patients:
            patient.avoided = self._avoided
            patient.announce = pulse.announce
        with Guard().installed(is_sealed=True):
            for note in self.task.notes():
                pipe.send(note)


def _enter(scratch: str, seconds: float) -> None:
    os.setsid()
    # It ends by itself if the parent is killed, and torch's workers then follow.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, max(seconds, 0) + 1)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.disable()
    gc.freeze()
    # OpenMP's threads do not survive a fork, and a parallel region would wait for them.
    torch.set_num_threads(1)
    logging.disable()
    warnings.simplefilter("ignore")
    tempfile.tempdir = scratch
