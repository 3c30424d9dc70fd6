"""Input that waits in a socket is seen from outside, and is left there."""

import os
import select
import socket
from contextlib import ExitStack

import pytest

from rbsample.target.proc.unread import Unread


def tcp_pair():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return socket.create_connection(server.getsockname()), server.accept()[0]


@pytest.mark.parametrize("pair", [tcp_pair, socket.socketpair])
def test_input_until_it_is_read(pair):
    unread = Unread(os.getpid())
    with ExitStack() as stack:
        reader, writer = map(stack.enter_context, pair())
        assert not unread.has_input(reader.fileno())
        writer.send(b"x")
        select.select([reader], [], [], 10)
        assert unread.has_input(reader.fileno())
        assert not unread.has_input(writer.fileno())
        assert reader.recv(1) == b"x"
        assert not unread.has_input(descriptor := reader.fileno())
    assert not unread.has_input(descriptor)
