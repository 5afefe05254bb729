import ipaddress
import os
import socket
import subprocess
import sys
from pathlib import Path

import hand_models
import numpy as np
import pytest

from mfcp_compiler import dgm

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def alone():
    run = dgm.fit(
        hand_models.poster(2), dgm.Settings(steps=1, batch=32, width=4, optimiser="gauss-newton")
    )
    assert np.abs(run.group("weights")["out"]).max() > 1e-4
    return run.group("weights")


def assert_same_step(alone, tmp_path, *arguments, **variables):
    environment = os.environ | {"PYTHONPATH": str(HERE.parent), **variables}
    outs = [tmp_path / f"{k}.npz" for k in range(len(arguments))]
    processes = [
        subprocess.Popen([sys.executable, HERE / "one_step.py", out, *words], env=environment)
        for out, words in zip(outs, arguments, strict=True)
    ]
    try:
        assert [process.wait(240) for process in processes] == [0] * len(outs)
    finally:
        for process in processes:
            process.kill()
    for out in outs:
        for name, weights in np.load(out).items():
            assert np.allclose(weights, alone[name], rtol=1e-9, atol=1e-12)


def test_two_devices_take_the_step_of_one(alone, tmp_path):
    assert_same_step(alone, tmp_path, [], JAX_NUM_CPU_DEVICES="2")


def test_two_processes_take_the_step_of_one(alone, tmp_path):
    if not ipaddress.ip_address(socket.gethostbyname(socket.gethostname())).is_loopback:
        pytest.skip("Gloo listens on the host name's address, which here is not loopback")
    with socket.create_server(("127.0.0.1", 0)) as free:
        coordinator = f"127.0.0.1:{free.getsockname()[1]}"
    assert_same_step(alone, tmp_path, [coordinator, "0"], [coordinator, "1"])
