import socket
import sys

import pytest

from podgate.agent.ports import LOOPBACK, free_port


@pytest.mark.skipif(sys.platform != "linux", reason="other systems choose ports in other ways")
def test_a_port_is_given_to_no_other_socket_before_its_server_starts():
    promised, given = [free_port() for _ in range(50)], set()
    for _ in range(5000):
        with socket.create_server((LOOPBACK, 0)) as other:
            given.add(other.getsockname()[1])
    assert len(set(promised)) == 50
    assert given.isdisjoint(promised)
    for port in promised:
        socket.create_server((LOOPBACK, port)).close()


def test_the_preferred_port_is_kept_unless_something_listens_on_it():
    port = free_port()
    assert free_port(port) == port
    with socket.create_server((LOOPBACK, port)):
        assert free_port(port) != port
