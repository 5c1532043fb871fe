"""The mesh of devices that a batch is sharded over, and the start of a job of several processes."""

import contextlib
import ipaddress
import os
import re
import socket

import jax
import jax.extend
import numpy as np
from jax.sharding import AxisType, Mesh

from jaxworld.backend.resources import usable_cores
from jaxworld.errors import JaxworldValueError
from jaxworld.validation import as_count

AXIS = "worlds"

_CARD_SETTINGS = ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
_WAIT_MILLISECONDS = 300_000


def use_every_core() -> None:
    """Makes each core a CPU device, unless JAX has started or the user has chosen the number of devices."""
    is_configured = jax.config.values["jax_num_cpu_devices"] >= 0
    if not is_configured and "xla_force_host_platform_device_count" not in os.environ.get("XLA_FLAGS", ""):
        with contextlib.suppress(RuntimeError):  # JAX has started
            jax.config.update("jax_num_cpu_devices", usable_cores())


def batch_mesh(batch: int) -> Mesh:
    """Returns a mesh with one axis over all devices. A lone CPU process uses as many devices as divide the batch."""
    devices = jax.devices()
    count = len(devices)
    if jax.default_backend() == "cpu" and jax.process_count() == 1:
        count = max(number for number in range(1, count + 1) if batch % number == 0)
    elif batch % count:
        raise JaxworldValueError(
            f"{batch:,} worlds cannot be shared equally by {count} devices. "
            f"Use a multiple of {count}, such as {batch + -batch % count:,}."
        )
    return Mesh(np.array(devices[:count]), (AXIS,), axis_types=(AxisType.Auto,))


def join_processes(coordinator: str, processes: int, process_id: int) -> None:
    """Starts `jax.distributed`, before any computation. Process 0 listens at `coordinator`, and only there."""
    processes = as_count(processes, "the number of processes")
    process_id = as_count(process_id, "the process id", 0, processes - 1)
    own_address = _address_towards(coordinator, listens=process_id == 0)
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    jax.distributed.initialize(
        coordinator,
        processes,
        process_id,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator,
    )
    _take_own_card(processes, process_id)
    _bind_collectives(own_address)


def _take_own_card(processes: int, process_id: int) -> None:
    """Gives one GPU to each of the processes that see the same GPUs. A process that shares with none keeps them all."""
    from jax._src import distributed  # its store is the only channel between processes before the devices are opened

    store = distributed.global_state.client
    assert store is not None
    visible = repr([socket.gethostname(), *map(os.environ.get, _CARD_SETTINGS)])
    store.key_value_set(f"jaxworld/cards/{process_id}", visible)
    all_visible = [
        store.blocking_key_value_get(f"jaxworld/cards/{other}", _WAIT_MILLISECONDS) for other in range(processes)
    ]
    if all_visible.count(visible) > 1 and not os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        for setting in "jax_cuda_visible_devices", "jax_rocm_visible_devices":
            jax.config.update(setting, str(all_visible[:process_id].count(visible)))


def _address_towards(coordinator: str, listens: bool) -> str:
    """Returns this host's address on the coordinator's network.

    It also validates the coordinator, since XLA would abort the process on a bad one.
    """
    match = re.fullmatch(r"(?:\[([\da-fA-F:.]+)\]|([\w.-]+)):(\d{1,5})", coordinator, re.ASCII)
    if not match or not 0 < int(match[3]) < 2**16:
        raise JaxworldValueError(f"the coordinator must be HOST:PORT, such as 127.0.0.1:7000, not {coordinator!r:.80}")
    try:
        family, _, _, _, address = socket.getaddrinfo(match[1] or match[2], int(match[3]), type=socket.SOCK_STREAM)[0]
        if ipaddress.ip_address(address[0]).is_unspecified:
            raise JaxworldValueError(
                f"the coordinator {coordinator} would listen on every interface, and it has no authentication. "
                "Name one address of process 0's host."
            )
        if listens:
            socket.create_server(address, family=family).close()
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect(address)  # picks a route and sends nothing
            return probe.getsockname()[0]
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise JaxworldValueError(f"the coordinator {coordinator} cannot be used: {cause}") from None


def _bind_collectives(address: str) -> None:
    """Makes Gloo listen on `address` only. JAX has no public setting for that, and by default uses the host's name."""
    from jax._src import distributed, xla_bridge
    from jax._src.lib import _jax

    def cpu_client() -> object:
        client = distributed.global_state.client
        assert client is not None
        return xla_bridge.make_cpu_client(_jax.make_gloo_tcp_collectives(client, hostname=address))

    if jax.config.values["jax_cpu_collectives_implementation"] == "gloo":
        jax.extend.backend.register_backend_factory("cpu", cpu_client, priority=0, fail_quietly=False)  # type: ignore[arg-type]
