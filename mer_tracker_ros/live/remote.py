"""Calling an object's public methods in another process. Arguments are copied, so results must be returned."""

import logging
import secrets
import struct
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from mer_tracker_ros.errors import InputError
from mer_tracker_ros.live.wire import Decoder, Encoder

_log = logging.getLogger(__name__)

_TICKET = struct.Struct("<QQ")  # which stand-in, and which of its calls
_PATIENCE_S = 3.0


class RemoteError(InputError):
    """The other end failed or was restarted. Its state is gone, so this stand-in is of no more use."""


class Link(Protocol):
    name: str

    def send(self, data: bytes) -> None: ...

    def receive(self, timeout_s: float) -> memoryview | None: ...


class StandIn:
    """Each gets an object of its own at the other end, which replaces that of the stand-in before it."""

    def __init__(self, link: Link) -> None:
        self._link, self._token, self._calls = link, secrets.randbits(64), 0
        self._encoder, self._decoder = Encoder(), Decoder()

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if method.startswith("_"):
            raise AttributeError(method)
        return partial(self._call, method)

    def _call(self, method: str, /, *arguments: Any, **keywords: Any) -> Any:
        ticket, self._calls = _TICKET.pack(self._token, self._calls), self._calls + 1
        self._link.send(ticket + self._encoder.encode((method, arguments, keywords)))
        complain_at_s = time.monotonic() + _PATIENCE_S
        while (reply := self._link.receive(0.1)) is None or reply[: _TICKET.size] != ticket:
            if time.monotonic() > complain_at_s:
                _log.warning("waiting for node %s, which does not answer", self._link.name)
                complain_at_s += 10 * _PATIENCE_S
        try:
            failure, result = self._decoder.decode(reply[_TICKET.size :])
        except InputError as error:
            failure = str(error)
        if failure:
            raise RemoteError(f"node {self._link.name}: {failure}")
        return result


class Server:
    def __init__(self, make_object: Callable[[], Any]) -> None:
        self._make_object = make_object
        self._expected: tuple[int, int] | None = None

    def answer(self, call: bytes | memoryview) -> bytes:
        ticket = bytes(call[: _TICKET.size])
        try:
            token, number = _TICKET.unpack(ticket)
            if number == 0:
                self._object, self._encoder, self._decoder = self._make_object(), Encoder(), Decoder()
            elif (token, number) != self._expected:
                return ticket + Encoder().encode(("it was restarted", None))
            self._expected = token, number + 1
            method, arguments, keywords = self._decoder.decode(call[_TICKET.size :])
            if method.startswith("_"):
                raise InputError(f"{method} is not a public method")
            return ticket + self._encoder.encode((None, getattr(self._object, method)(*arguments, **keywords)))
        except Exception as error:
            _log.error("a call failed: %s", error, exc_info=not isinstance(error, InputError))
            return ticket + Encoder().encode((f"{type(error).__name__}: {error}", None))
