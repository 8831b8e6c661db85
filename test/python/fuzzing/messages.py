"""The store and the mesh, each with a peer that damages what it says. See comm/messages.proto.

Every socket is this process's own, on loopback. A rank dials the addresses of the higher ranks, so
bytes that could hold an address are damaged only for the highest rank, which dials nobody.
"""

from __future__ import annotations

import contextlib
import hmac
import socket
import struct
import threading
from datetime import timedelta
from random import Random

from oneflow import _C

from .damage import damage

HOST, TOKEN = "127.0.0.1", "fuzz"
PATIENCE = timedelta(seconds=20)
SET, GET, ADD = 1, 2, 3
MESSAGE = 1
NUMBERS = (0, 1, 2, 3, 7, -1, 10**5, 2**31 - 1, -(2**31), 2**63 - 1, 2**64 - 1)


def _varint(number: int) -> bytes:
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + _varint(number >> 7)


def encode(*fields: int | bytes | list[bytes]) -> bytes:
    """A protobuf message with the fields 1, 2, ... A list is a repeated field."""
    return b"".join(
        _varint(tag * 8) + _varint(value)
        if isinstance(value, int)
        else _varint(tag * 8 + 2) + _varint(len(value)) + value
        for tag, field in enumerate(fields, 1)
        for value in (field if isinstance(field, list) else [field])
    )


def decode(message: bytes) -> dict[int, int | bytes]:
    rest, fields = iter(message), {}

    def varint(byte: int) -> int:
        return byte if byte < 128 else byte - 128 + (varint(next(rest)) << 7)

    for key in rest:
        number = varint(next(rest))
        fields[key >> 3] = bytes(next(rest) for _ in range(number)) if key & 2 else number
    return fields


def frame(message: bytes) -> bytes:
    return struct.pack("<I", len(message)) + message


def _damaged_frame(message: bytes, rng: Random) -> bytes:
    return rng.choice((frame(damage(message, rng)), damage(frame(message), rng), frame(message)))


def _proof(role: bytes, nonces: bytes) -> bytes:
    return hmac.digest(TOKEN.encode(), role + b" 0 " + nonces, "sha256")


class Peer(contextlib.AbstractContextManager):
    def __init__(self, connected: socket.socket):
        self.socket = connected
        connected.settimeout(PATIENCE.seconds)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = connected.makefile("rb")

    def __exit__(self, *exception) -> None:
        self.input.close()
        self.socket.close()

    @classmethod
    def dial(cls, port: int) -> Peer:
        return cls(socket.create_connection((HOST, port)))

    def receive(self) -> dict[int, int | bytes]:
        if len(header := self.input.read(4)) < 4:
            raise ConnectionError("the other end has closed")
        return decode(self.input.read(struct.unpack("<I", header)[0]))

    def ask(self, *fields) -> dict[int, int | bytes]:
        self.socket.sendall(frame(encode(*fields)))
        return self.receive()

    def answer(self) -> tuple:
        return b"nonce", _proof(b"caller", self.receive()[2] + b"nonce"), 0

    def shake_hands(self) -> Peer:
        assert self.ask(*self.answer())[1]
        return self

    def say_last(self, data: bytes) -> None:
        """Returns when the other end has hung up too."""
        try:
            self.socket.sendall(data)
            self.socket.shutdown(socket.SHUT_WR)
            self.input.read()
        except TimeoutError:
            raise
        except OSError:
            pass


@contextlib.contextmanager
def _meanwhile(play):
    def run():
        with contextlib.suppress(ConnectionError):
            play()

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        thread.join()


@contextlib.contextmanager
def _may_fail():
    try:
        yield
    except (RuntimeError, ConnectionError) as error:
        if "internal error" in str(error):
            raise


def _join(port: int, rank: int):
    store = _C.StoreClient(HOST, port, TOKEN, PATIENCE)
    try:
        return _C.Mesh.connect(store, rank, 2, PATIENCE)
    finally:
        store.close()


def store_request(rng: Random) -> None:
    server = _C.StoreServer(HOST, 0, TOKEN)
    with Peer.dial(server.port).shake_hands() as bystander, Peer.dial(server.port) as peer:
        if rng.random() < 0.25:
            peer.say_last(_damaged_frame(encode(*peer.answer()), rng))
        else:
            values = (b"", b"12", b"9" * 19, b"x" * 2000)
            requests = [
                encode(rng.randrange(6), rng.choice(values), rng.choice(values), number)
                for number in rng.choices(NUMBERS, k=3)
            ]
            peer.shake_hands().say_last(b"".join(_damaged_frame(each, rng) for each in requests))
        bystander.ask(SET, b"the bystander's", b"value")
        assert bystander.ask(GET, b"the bystander's")[3] == b"value"


def store_reply(rng: Random) -> None:
    def play_store():
        def say(step: int, *fields) -> None:
            if step == last:
                peer.say_last(_damaged_frame(encode(*fields), rng))
                raise ConnectionError
            peer.socket.sendall(frame(encode(*fields)))

        with Peer(listener.accept()[0]) as peer:
            say(0, b"oneflow/1", b"nonce")
            say(1, _proof(b"listener", b"nonce" + peer.receive()[1]))
            for step in (2, 3, 4):
                peer.receive()
                say(step, b"", 1, encode(b"", [encode(0, 2, b"", 0)] * 2), 2)

    last = rng.randrange(5)
    with socket.create_server((HOST, 0)) as listener, _meanwhile(play_store), _may_fail():
        _join(listener.getsockname()[1], 1)


def member(rng: Random) -> None:
    server = _C.StoreServer(HOST, 0, TOKEN)
    # It is bound and does not listen, so the address is ours and refuses.
    with socket.socket() as deaf, Peer.dial(server.port).shake_hands() as peer, _may_fail():
        deaf.bind((HOST, 0))
        rank, size = rng.choice(NUMBERS), rng.choice((2, rng.choice(NUMBERS)))
        peer.ask(ADD, b"members", b"", 2)  # 1, as a signed varint
        peer.ask(SET, b"member/1", encode(rank, size, HOST.encode(), deaf.getsockname()[1]))
        _join(server.port, 0)


def roster_and_letters(rng: Random) -> None:
    def play_rank_0():
        with Peer.dial(server.port).shake_hands() as store:
            other = store.ask(GET, b"member/1", b"", 2 * 20_000)[3]
            roster = encode(b"", [encode(0, 2, b"", 0), other])
            with Peer.dial(decode(other)[4]) as peer:
                store.ask(SET, b"roster", damage(roster, rng) if rng.random() < 0.5 else roster)
                letters = [encode(rng.randrange(4), b"key", b"payload") for _ in range(3)]
                last = b"".join(_damaged_frame(letter, rng) for letter in letters)
                peer.shake_hands().say_last(frame(encode(MESSAGE, b"rendezvous/ready")) + last)

    server, mesh = _C.StoreServer(HOST, 0, TOKEN), None
    with _meanwhile(play_rank_0), _may_fail():
        mesh = _join(server.port, 1)
    if mesh is not None:
        mesh.take(0, "key")
        mesh.close()


READERS = (store_request, store_reply, member, roster_and_letters)
