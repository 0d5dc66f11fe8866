"""What the benchmarks share: pinning to cores, timing, and running gretl."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

# Compile times are real ones, and peak memory includes the compiler's.
os.environ.setdefault("HECKJAX_CACHE", "off")


def pin(cores):
    """Confine this process, and the programs it starts. Call it before JAX starts its threads."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])


def timed(work, repeats=3):
    """The seconds for the first call, the best of the later ones, and the result."""
    seconds = []
    for _ in range(1 + repeats):
        result = None  # so that peak memory is one call's
        start = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - start)
    return seconds[0], min(seconds[1:], default=np.nan), result


def in_fresh_process(script, *arguments):
    """The last line that a script prints, as numbers. A new process has its own peak memory."""
    command = [sys.executable, script, *map(str, arguments)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return [float(word) for word in output.splitlines()[-1].split()]


def on_one_core(command, folder):
    """Run a peer, and return what it prints."""
    if not shutil.which(command[0]):
        sys.exit(f"This benchmark needs {command[0]}; see docs/benchmarks.md.")
    pinned = ["taskset", "-c", str(min(os.sched_getaffinity(0))), *command]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.run(
        pinned, cwd=folder, env=environment, check=True, capture_output=True, text=True
    ).stdout


def gretl(script, matrix=None):
    """Run a script with `matrix` as M, and return the matrix R that it leaves."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        head = "set verbose off\nset messages off\nset warnings off\n"
        if matrix is not None:
            header = b"gretl_binary_matrix" + np.array(matrix.shape, "<i4").tobytes()
            (folder / "in.bin").write_bytes(header + matrix.astype("<f8").tobytes("F"))
            head += f'matrix M = mread("{folder}/in.bin")\n'
        (folder / "run.inp").write_text(f'{head}{script}\nmwrite(R, "{folder}/out.mat")\n')
        on_one_core(["gretlcli", "-b", "run.inp"], folder)
        return np.loadtxt(folder / "out.mat", skiprows=1, ndmin=2)


def gretl_heckit(X, Z, D, y):
    """gretl's log-likelihood (NaN if it fails), and the seconds in `heckit`, for each data set.

    X must be the leading columns of Z, and the first of them the constant.
    """
    count, n, kz = Z.shape
    table = np.concatenate([D[..., None], y[..., None], Z[..., 1:]], 2).reshape(count * n, -1)
    names = ["d", "y", *(f"v{j}" for j in range(1, kz))]
    load = "\n".join(f"series {name} = B[,{j}]" for j, name in enumerate(names, 1))
    outcome, selection = " ".join(names[2 : 1 + X.shape[2]]), " ".join(names[2:])
    script = f"""
        nulldata {n} --preserve
        matrix R = zeros({count}, 2)
        loop i = 1..{count}
            matrix B = M[(i-1)*{n}+1:i*{n},]
            {load}
            set stopwatch
            catch heckit y const {outcome} ; d const {selection} --quiet
            scalar failed = $error
            R[i,2] = $stopwatch
            R[i,1] = failed ? NA : $lnl
        endloop"""
    return gretl(script, table).T
