"""Pickled messages over a loopback socket."""

from __future__ import annotations

import hmac
import os
import pickle
import selectors
import socket
import struct
import threading
from typing import Any

_SIZE = struct.Struct("!Q")
_TOKEN_BYTES = 32

# `select` fails on high descriptors, and Windows has nothing else.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


def _is_readable(sock: socket.socket, timeout: float) -> bool:
    # Not `multiprocessing.connection.wait`. Importing that package before torch changes torch's cache keys:
    # they pickle a memory format under the first module that has `torch`, which would be its `__mp_main__`.
    with _Selector() as selector:
        selector.register(sock, selectors.EVENT_READ)
        return bool(selector.select(timeout))


class Channel:
    """One end of a connection. `recv` raises EOFError and `send` OSError once the other end is gone."""

    def __init__(self, sock: socket.socket) -> None:
        sock.settimeout(None)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket = sock
        self._sending = threading.RLock()

    @classmethod
    def connect(cls, address: str) -> Channel:
        port, token = address.split(":")
        sock = socket.create_connection(("127.0.0.1", int(port)))
        sock.sendall(token.encode())
        return cls(sock)

    def send(self, message: Any) -> None:
        # Tensor data goes from its own memory to the socket, with no copy in between.
        buffers: list[pickle.PickleBuffer] = []
        body = pickle.dumps(message, protocol=5, buffer_callback=buffers.append)
        views = [buffer.raw() for buffer in buffers]
        sizes = [len(views) + 1, len(body), *(view.nbytes for view in views)]
        with self._sending:
            self._socket.sendall(b"".join([*map(_SIZE.pack, sizes), body]))
            for view in views:
                self._socket.sendall(view)

    def poll(self, timeout: float) -> bool:
        return _is_readable(self._socket, timeout)

    def recv(self) -> Any:
        (count,) = _SIZE.unpack(self._read(_SIZE.size))
        sizes = [size for (size,) in _SIZE.iter_unpack(self._read(count * _SIZE.size))]
        body, *buffers = (self._read(size) for size in sizes)
        return pickle.loads(body, buffers=buffers)

    def close(self) -> None:
        self._socket.close()

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        view = memoryview(data)
        while view:
            try:
                received = self._socket.recv_into(view)
            except ConnectionError as error:
                raise EOFError from error
            if not received:
                raise EOFError
            view = view[received:]
        return data


class Server:
    """Waits for the one process that was told `address`.

    TCP works on every platform and has no limit on path length. The token keeps other local users out:
    nothing is unpickled from a peer that has not shown it.
    """

    def __init__(self) -> None:
        self._socket = socket.create_server(("127.0.0.1", 0))
        self._token = os.urandom(_TOKEN_BYTES // 2).hex()
        self.address = f"{self._socket.getsockname()[1]}:{self._token}"

    def accept(self, timeout: float) -> Channel | None:
        if not _is_readable(self._socket, timeout):
            return None
        sock, _ = self._socket.accept()
        sock.settimeout(2)
        try:
            token = sock.recv(_TOKEN_BYTES)
        except OSError:
            token = b""
        if not hmac.compare_digest(token, self._token.encode()):
            sock.close()
            return None
        self.close()
        return Channel(sock)

    def close(self) -> None:
        self._socket.close()
