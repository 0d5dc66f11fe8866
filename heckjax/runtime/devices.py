"""The devices at hand, and what each has room for."""

import os
from typing import Any

import jax

# A CPU that runs the accelerator's layout acts as if each core had this much.
_STAND_IN_MEMORY = 512 << 20


def device() -> Any:
    chosen = jax.config.jax_default_device
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str | None) else chosen


def on_cpu() -> bool:
    return bool(device().platform == "cpu")


def cores() -> int:
    found = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return found or 1


def slots() -> list[Any]:
    """A device for each batch that can run at once: every core, or every accelerator."""
    return [device()] * cores() if on_cpu() else list(jax.local_devices(backend=device().platform))


def free_memory() -> int:
    """The bytes that the device can still allocate."""
    stats = device().memory_stats() or {}
    return int(stats.get("bytes_limit") or _STAND_IN_MEMORY) - int(stats.get("bytes_in_use", 0))
