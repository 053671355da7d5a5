"""The lines to and from the worker, on descriptors 3 and 4. `runners/src/hosts/wire.rs` describes them."""

import base64
import dataclasses
import datetime
import enum
import json
import os
import re
import threading
import time
from collections.abc import Iterable, Mapping
from decimal import Decimal
from queue import SimpleQueue
from typing import Any

INPUT, OUTPUT = 3, 4
READ_BYTES = 1 << 16
UNSENT_LINES = 64
MARK = os.urandom(16).hex()
MARKED = re.compile(f'"{MARK}([^"]+)"')


class Wire:
    def __init__(self) -> None:
        os.set_inheritable(INPUT, False)
        os.set_inheritable(OUTPUT, False)
        self._partial: list[bytes] = []
        self._unsent: SimpleQueue[bytes] = SimpleQueue()
        threading.Thread(target=self._write, daemon=True).start()

    def receive(self) -> list[list[str]]:
        """The fields of each line that one read completes. Raises EOFError when the worker has closed the pipe."""
        piece = os.read(INPUT, READ_BYTES)
        if not piece:
            raise EOFError
        whole, line_break, rest = piece.rpartition(b"\n")
        if not line_break:
            self._partial.append(rest)
            return []
        text = b"".join([*self._partial, whole]).decode()
        self._partial = [rest]
        return [line.split("\t") for line in text.split("\n")]

    def send(self, kind: str, call_id: str, value: str) -> None:
        """Queues a line, from any thread."""
        # Half of a surrogate pair becomes JSON's own escape for it.
        self._unsent.put(f"{kind}\t{call_id}\t{value}\n".encode(errors="backslashreplace"))

    def wait_for_room(self) -> None:
        """Holds back a tool that streams faster than the worker reads."""
        while self._unsent.qsize() > UNSENT_LINES:
            time.sleep(0.002)

    def _write(self) -> None:
        """Has a thread of its own, since a tool's thread may be interrupted in the middle of a line."""
        with open(OUTPUT, "wb", buffering=READ_BYTES) as output:
            while True:
                output.write(self._unsent.get())
                if self._unsent.empty():
                    output.flush()


def dumps(value: object) -> str:
    text = _encode(value)
    return MARKED.sub(r"\1", text) if MARK in text else text


def _plain(value: Any) -> object:
    """What JSON has for a value that it has no type for."""
    if isinstance(value, Decimal) and value.is_finite():
        return f"{MARK}{value}"
    if hasattr(value, "model_dump"):
        return value.model_dump(by_alias=True)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, bytes | bytearray):
        return {"media_type": "application/octet-stream", "base64": base64.b64encode(value).decode()}
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Iterable):
        # Going through a pandas table would give only the names of its columns.
        return value.to_dict() if hasattr(value, "columns") and hasattr(value, "to_dict") else list(value)
    if any("__str__" in vars(base) for base in type(value).__mro__[:-1]):
        return str(value)
    raise TypeError(f"a {type(value).__name__} has no JSON form")


_encode = json.JSONEncoder(default=_plain, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
