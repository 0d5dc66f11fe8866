"""Where compiled code meets a device: precision, compilation, and how a batch is laid out."""

from heckjax.runtime.devices import device
from heckjax.runtime.dtypes import KEY_IMPL, as_key, float_type, precision
from heckjax.runtime.layout import Plan, in_lockstep, plan_for
from heckjax.runtime.programs import compute, run
from heckjax.runtime.threads import in_parallel

__all__ = [
    "KEY_IMPL", "Plan", "as_key", "compute", "device", "float_type", "in_lockstep", "in_parallel",
    "plan_for", "precision", "run",
]  # fmt: skip
