"""Runs blocking tools side by side, and interrupts one that is cancelled."""

import ctypes
import threading
from collections.abc import Callable
from queue import SimpleQueue

MOST_IDLE = 16


class Cancelled(BaseException):
    """Raised in a tool's thread when its call is cancelled."""


class Job:
    def __init__(self, work: Callable[[], object], finish: Callable[[object, BaseException | None], None]) -> None:
        self.work, self.finish = work, finish
        self.thread: int | None = None
        self.is_cancelled = False
        self.lock = threading.Lock()

    def cancel(self) -> None:
        """Like Ctrl-C, this takes effect at the next line of Python, not inside a blocking call."""
        with self.lock:
            self.is_cancelled = True
            if self.thread is not None:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self.thread), ctypes.py_object(Cancelled))

    def run(self) -> None:
        result, error = None, None
        try:
            try:
                with self.lock:
                    self.thread = threading.get_ident()
                result = None if self.is_cancelled else self.work()
            finally:
                with self.lock:
                    self.thread = None
                    # An interruption that has not arrived yet must not hit the next job.
                    if self.is_cancelled:
                        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(threading.get_ident()), None)
        except BaseException as raised:
            error = raised
        self.finish(result, error)


class Threads:
    """Always has one thread waiting. So it grows only while jobs block, and quick ones share a thread."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Job] = SimpleQueue()
        self._counting = threading.Lock()
        self._idle = 1
        self._add()

    def submit(self, job: Job) -> None:
        self._jobs.put(job)

    def _add(self) -> None:
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        while True:
            job = self._jobs.get()
            with self._counting:
                was_last = self._idle == 1
                self._idle -= not was_last
            if was_last:
                self._add()
            job.run()
            del job
            with self._counting:
                if self._idle == MOST_IDLE:
                    return
                self._idle += 1
