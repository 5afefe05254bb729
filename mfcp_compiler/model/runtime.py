"""The settings of JAX that the whole process needs."""

import os

import jax

_EXTRA = "--xla_backend_extra_options"
_FUSED_BYTES = 1_000_000
"""XLA compiles a loop that touches less in each turn, and holds no scatter, to one kernel.

By default the limit is 1024, and the steps of a small flow spend most of their time in dispatch.
"""


def set_up_jax() -> None:
    """Turn on float64. Loops are fused too, unless XLA has already read its flags."""
    jax.config.update("jax_enable_x64", True)
    if _EXTRA not in (flags := os.environ.get("XLA_FLAGS", "")):
        fusing = f"{_EXTRA}=xla_cpu_small_while_loop_byte_threshold={_FUSED_BYTES}"
        os.environ["XLA_FLAGS"] = f"{flags} {fusing}".strip()
