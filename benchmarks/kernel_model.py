"""A model of a program's time on an H100, from its kernels. No GPU is needed, and none is measured.

XLA compiles the program for that card. A run on the CPU says how often each loop goes round. A
kernel then costs its bytes at 3 TB/s, or 2.5 us if that is more, and a test of a loop's condition
costs 15 us. A kernel is charged for the whole of each operand, even if it reads only a slice.
Arithmetic, and reading again from cache, are free.
"""

import math
import re
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import resources
from itertools import count
from typing import NamedTuple
from unittest.mock import patch

import jax
from jax._src.lax import control_flow
from jax.experimental.topologies import get_topology_desc

BYTES_A_SECOND, LAUNCH, LOOP_TEST = 3e12, 2.5e-6, 15e-6
FREE_MEMORY = int(0.75 * 80e9)
"""JAX takes three quarters of the card."""
NO_KERNEL = ("parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier")


@cache
def h100():
    """A device to compile for. JAX's CUDA plugin holds each known card's description as text."""
    jax.devices()  # loads the plugin
    for file in resources.files("jax_plugins.xla_cuda13").iterdir():
        if file.name.endswith(".so"):
            for text in re.findall(rb"gpu_device_info \{[^\0]*", file.read_bytes()):
                if b'H100 80GB HBM3"' in text:
                    options = {"target_config": text.decode(), "topology": "1x1x1"}
                    return get_topology_desc("h100", "cuda", **options).devices[0]
    raise LookupError("this CUDA plugin does not describe an H100")


@contextmanager
def numbered_loops(trips=None):
    """Number the `while_loop`s as they are traced, and count their rounds in `trips`."""
    plain, numbers = jax.lax.while_loop, count()

    def numbered(condition, body, state):
        name = f"loop_{next(numbers)}"

        def counted(state):
            jax.debug.callback(lambda: trips.update([name]))
            return body(state)

        with jax.named_scope(name):
            return plain(condition, body if trips is None else counted, state)

    def fori_loop(first, end, body, state, **options):
        if not any(isinstance(bound, jax.core.Tracer) for bound in (first, end)):
            return control_flow.fori_loop(first, end, body, state, **options)
        start = (jax.numpy.asarray(first, end.dtype), state)
        return numbered(lambda c: c[0] < end, lambda c: (c[0] + 1, body(*c)), start)[1]

    jax.clear_caches()  # so that everything is traced again, in the same order
    with ExitStack() as stack:
        stack.enter_context(patch.object(jax.lax, "fori_loop", fori_loop))
        for module in (jax.lax, control_flow):  # jax.random's samplers use the second
            stack.enter_context(patch.object(module, "while_loop", numbered))
        yield


class Counted:
    """A function that runs on the CPU, and keeps each loop's most rounds in any one call."""

    def __init__(self, function):
        self.function, self.compiled = function, None
        self.trips, self._now = Counter(), Counter()

    def __call__(self, *arguments):
        if self.compiled is None:
            with numbered_loops(self._now):
                self.compiled = jax.jit(self.function).lower(*arguments).compile()
        self._now.clear()
        results = jax.block_until_ready(self.compiled(*arguments))
        jax.effects_barrier()
        self.trips |= self._now
        return results


def compile_for_h100(function, shapes):
    on_card = jax.sharding.SingleDeviceSharding(h100())
    placed = jax.tree.map(
        lambda s: jax.ShapeDtypeStruct(s.shape, s.dtype, sharding=on_card), shapes
    )
    with numbered_loops():
        return jax.jit(function).lower(*placed).compile()


class Cost(NamedTuple):
    kernels: float = 0
    traffic: float = 0
    seconds: float = 0

    def __add__(self, other):
        return Cost(*(a + b for a, b in zip(self, other, strict=True)))


class Instruction(NamedTuple):
    opcode: str
    traffic: int
    line: str

    def called(self, role):
        return re.findall(r"%([\w.-]+)", re.search(role + r"=(\{.*?\}|\S+)", self.line)[1])


def bytes_in(shape):
    arrays = re.findall(r"\b(pred|[a-z]+\d+)\[([\d,]*)\]", shape)
    bits = {"pred": 8} | {kind: int(re.sub(r"\D", "", kind) or 8) for kind, _ in arrays}
    return sum(bits[kind] // 8 * math.prod(map(int, re.findall(r"\d+", n))) for kind, n in arrays)


def computations(hlo):
    """Each computation's instructions, by its name. The program itself is "ENTRY"."""
    found, sizes = {}, {}
    for line in hlo.splitlines():
        if header := re.match(r"(ENTRY)? ?%([\w.-]+) \(", line):
            instructions = found[header[1] or header[2]] = []
        elif parts := re.match(r" +(?:ROOT )?%([\w.-]+) = (.+?) ([a-z][\w-]*)\(([^)]*)\)", line):
            name, shape, opcode, operands = parts.groups()
            sizes[name] = bytes_in(shape)
            read = sum(sizes[operand] for operand in re.findall(r"%([\w.-]+)", operands))
            instructions.append(Instruction(opcode, sizes[name] + read, line))
    return found


def loop_name(instruction):
    match = re.search(r'op_name="[^"]*\b(loop_\d+)\)*/while"', instruction.line)
    return match and match[1]


def model(compiled, trips, on_kernel=lambda instruction, runs: None):
    """The `Cost` of one call, given the total rounds of each numbered loop."""
    program = computations(compiled.as_text())
    # A loop that was traced once may be compiled into several places, which share its rounds.
    copies = Counter(loop_name(i) for each in program.values() for i in each if i.opcode == "while")

    def of_loop(loop, runs):
        if known := re.search(r'"known_trip_count":\{"n":"(\d+)"', loop.line):
            rounds = runs * int(known[1])
        elif name := loop_name(loop):
            rounds = trips[name] / copies[name]
        else:
            raise LookupError(f"no count of rounds for {loop.line}")
        tests = of_all(*loop.called("condition"), rounds + runs)
        waiting = Cost(seconds=LOOP_TEST * (rounds + runs))
        return of_all(*loop.called("body"), rounds) + tests + waiting

    def of_one(instruction, runs):
        if instruction.opcode in NO_KERNEL:
            return Cost()
        if instruction.opcode == "while":
            return of_loop(instruction, runs)
        if instruction.opcode == "call":
            return of_all(*instruction.called("to_apply"), runs)
        if instruction.opcode == "conditional":
            branches = [of_all(name, runs) for name in instruction.called("branch_computations")]
            return max(branches, key=lambda cost: cost.seconds)
        on_kernel(instruction, runs)
        seconds = max(instruction.traffic / BYTES_A_SECOND, LAUNCH)
        return Cost(runs, runs * instruction.traffic, runs * seconds)

    def of_all(name, runs):
        return sum((of_one(instruction, runs) for instruction in program[name]), Cost())

    return of_all("ENTRY", 1)
