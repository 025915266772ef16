"""Opening MLIR text, against torch-mlir's own parser. Needs the `mlir` extra.

python benchmarks/mlir.py [FILE...]

Without files it writes its own: 100 MB of constants in each of the ways that MLIR stores them, and
functions of 10,000 and 100,000 ops. Each figure is the best of three fresh processes.
"""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

MEGABYTES = 100
ROUNDS = 3


def function(layers: int, width: int, storage: str) -> Iterator[str]:
    """Each layer is a constant, a matmul and a SiLU."""
    x, weight = f"tensor<1x4x{width}xf32>", f"tensor<1x{width}x{width}xf32>"
    numbers = np.random.default_rng(0).standard_normal((1, width, width), np.float32)
    digits = numbers.tobytes().hex().upper()
    rows = (f"[{', '.join(f'{each:e}' for each in row)}]" for row in numbers[0])
    inline = f"dense<[[{', '.join(rows)}]]>" if storage == "decimal" else f'dense<"0x{digits}">'
    yield f"func.func @main(%y0: {x}) -> {x} {{"
    for name, value, kind in (("shift", "0", "tensor<1xi8>"), ("zero", "0.0", "tensor<1xf32>")):
        yield f'  %{name} = "tosa.const"() <{{values = dense<{value}> : {kind}}}> : () -> {kind}'
    for at in range(1, layers + 1):
        value = f"dense_resource<w{at}>" if storage == "resource" else inline
        yield f'  %w{at} = "tosa.const"() <{{values = {value} : {weight}}}> : () -> {weight}'
        yield (
            f"  %x{at} = tosa.matmul %y{at - 1}, %w{at}, %zero, %zero : "
            f"({x}, {weight}, tensor<1xf32>, tensor<1xf32>) -> {x}"
        )
        yield f"  %s{at} = tosa.sigmoid %x{at} : ({x}) -> {x}"
        yield f"  %y{at} = tosa.mul %x{at}, %s{at}, %shift : ({x}, {x}, tensor<1xi8>) -> {x}"
    yield f"  return %y{layers} : {x}\n}}"
    if storage == "resource":
        yield "{-# dialect_resources: { builtin: {"
        for at in range(1, layers + 1):
            yield f'  w{at}: "0x04000000{digits}"{"," * (at < layers)}'
        yield "} } #-}"


def peak_bytes() -> int:
    status = Path("/proc/self/status")
    if status.exists():  # Linux's ru_maxrss starts from the parent's.
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def child(tool: str, path: str) -> None:
    if tool == "torch-mlir":
        from torch_mlir import ir

        context = ir.Context()
        start = time.perf_counter()
        ir.Module.parseFile(path, context)
        print(json.dumps({"open": time.perf_counter() - start}))
        return
    import explorer
    import explorer.formats.mlir

    start = time.perf_counter()
    session = explorer.load(path)
    opened, peak = time.perf_counter(), peak_bytes()
    session.apply_all()
    session.result()
    print(json.dumps({"open": opened - start, "fuse": time.perf_counter() - opened, "peak": peak}))


def best(tool: str, path: Path) -> dict[str, float]:
    """Empty if the tool cannot read the file."""
    command = [sys.executable, __file__, "--child", tool, str(path)]
    check = tool == "explorer"
    runs = [subprocess.run(command, capture_output=True, check=check) for _ in range(ROUNDS)]
    records = [json.loads(run.stdout or "{}") for run in runs]
    return {key: min(record[key] for record in records) for key in records[0]}


def report(path: Path) -> None:
    ours, theirs, size = best("explorer", path), best("torch-mlir", path), path.stat().st_size
    ratio = (
        f"{ours['open'] / theirs['open']:.2f}x torch-mlir's time" if theirs else "torch-mlir cannot"
    )
    print(
        f"{path.name}, {size / 1e6:.1f} MB: opens in {ours['open']:.3f} s ({ratio}); "
        f"the whole process peaks at {ours['peak'] / 1e6:.0f} MB ({ours['peak'] / size:.1f}x the "
        f"file); fusing all takes {ours['fuse']:.3f} s"
    )


def main(files: list[str]) -> None:
    for file in files:
        report(Path(file))
    if files:
        return
    width = 512
    characters = {"hex": 8, "resource": 8, "decimal": 14.5}
    plans = {
        f"{storage}_constants": (round(MEGABYTES * 1e6 / each / width**2), width, storage)
        for storage, each in characters.items()
    } | {f"{4 * layers}_ops": (layers, 2, "hex") for layers in (2_500, 25_000)}
    print("Goals for constants: at most 2x torch-mlir's time, and under 3x the file in memory.")
    with TemporaryDirectory() as folder:
        for name, plan in plans.items():
            path = Path(folder, f"{name}.mlir")
            with path.open("w") as file:
                file.writelines(f"{line}\n" for line in function(*plan))
            report(path)
            path.unlink()


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        child(*sys.argv[2:])
    else:
        main(sys.argv[1:])
