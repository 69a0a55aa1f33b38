"""Prints the median seconds for Extism to make, call and free a compiled plugin."""

import statistics
import sys
import time
from pathlib import Path

from extism_sys import ffi, lib

ROUNDS = 3000


def main() -> None:
    """Times the module that the first argument names, with WASI if another follows."""
    wasm = Path(sys.argv[1]).read_bytes()
    error = ffi.new("char **")
    compiled = lib.extism_compiled_plugin_new(
        wasm, len(wasm), ffi.NULL, 0, len(sys.argv) > 2, error
    )
    samples = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        plugin = lib.extism_plugin_new_from_compiled(compiled, error)
        code = lib.extism_plugin_call(plugin, b"answer", b"", 0)
        answer = lib.extism_plugin_output_data(plugin)[0]
        # A task's notification also comes only after its instance is freed.
        lib.extism_plugin_free(plugin)
        samples.append(time.perf_counter() - start)
        if code != 0 or answer != ord("7"):
            sys.exit("the call failed")
    print(statistics.median(samples))


main()
