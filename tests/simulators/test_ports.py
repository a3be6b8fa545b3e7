import socket
import subprocess
import sys
from pathlib import Path

import pytest

from airflow_train_provider.testing import ports
from airflow_train_provider.testing.ports import free_port


def test_the_kernel_never_gives_the_port_to_another_socket():
    lowest_ephemeral = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
    assert max(free_port() for _ in range(100)) < lowest_ephemeral


def test_a_server_can_start_on_the_port_and_no_other_process_is_given_it():
    port = free_port()
    only_that_port = (
        f"import {ports.__name__} as ports; ports._PORTS = range({port}, {port + 1}); ports.free_port()"
    )
    other = subprocess.run([sys.executable, "-c", only_that_port], capture_output=True, text=True)
    assert f"No loopback port from {port} to {port} is free" in other.stderr
    with socket.create_server(("127.0.0.1", port)) as server:
        assert server.getsockname()[1] == port


def test_a_port_in_use_is_not_given(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        monkeypatch.setattr(ports, "_PORTS", range(port, port + 1))
        with pytest.raises(OSError, match="No loopback port"):
            free_port()
