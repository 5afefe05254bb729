"""Joining the processes that train together, with nothing exposed that need not be."""

import ipaddress
import os
import socket
from typing import Any

import jax
from jax._src import distributed, xla_bridge
from jax._src.lib import _jax
from jax.extend.backend import register_backend_factory

from mfcp_compiler.errors import ProblemError

_PATIENCE = 300_000
"""Milliseconds to wait for another process."""


def join_cluster(coordinator: str, processes: int, process_id: int) -> None:
    """Each process listens only on the address from which it reaches the coordinator."""
    address = _own_address(coordinator)
    if ipaddress.ip_address(address).is_loopback:
        os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    jax.distributed.initialize(
        coordinator,
        processes,
        process_id,
        coordinator_bind_address=coordinator,
        cluster_detection_method="deactivate",
    )
    client: Any = distributed.global_state.client
    # JAX has no setting for this. Left alone, Gloo listens on the host name's address.
    gloo = _jax.make_gloo_tcp_collectives(distributed_client=client, hostname=address)
    register_backend_factory("cpu", lambda: xla_bridge.make_cpu_client(gloo), fail_quietly=False)

    client.key_value_set(f"mfcp/address/{process_id}", address)
    addresses = [
        client.blocking_key_value_get(f"mfcp/address/{k}", _PATIENCE) for k in range(processes)
    ]
    if addresses.count(address) > 1:
        for kind in ("cuda", "rocm"):
            place = addresses[:process_id].count(address)
            jax.config.update(f"jax_{kind}_visible_devices", str(place))


def _own_address(coordinator: str) -> str:
    host, _, port = coordinator.rpartition(":")
    host = host.strip("[]")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise ProblemError(
            f"the coordinator is HOST:PORT, such as 127.0.0.1:7700; got {coordinator!r}."
        )
    try:
        family, kind, *_, target = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as route:
            route.connect(target)  # this picks a route, and sends nothing
            address: str = route.getsockname()[0]
    except OSError as error:
        raise ProblemError(f"the coordinator {host} cannot be reached: {error.strerror}.") from None
    if ipaddress.ip_address(target[0]).is_loopback and host not in ("localhost", target[0]):
        raise ProblemError(
            f"here the name {host} stands for {target[0]}, which no other machine can reach. Give "
            "the coordinator's address on the network or, on one machine, 127.0.0.1."
        )
    return address
