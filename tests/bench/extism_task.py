"""Prints the median seconds that Extism takes to make a plugin from a compiled one and call it."""

import statistics
import sys
import time
from pathlib import Path

from extism_sys import ffi, lib

ROUNDS = 3000


def main() -> None:
    """Times the module that the first argument names."""
    wasm = Path(sys.argv[1]).read_bytes()
    error = ffi.new("char **")
    compiled = lib.extism_compiled_plugin_new(
        wasm, len(wasm), ffi.NULL, 0, False, error
    )
    samples = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        plugin = lib.extism_plugin_new_from_compiled(compiled, error)
        code = lib.extism_plugin_call(plugin, b"answer", b"", 0)
        samples.append(time.perf_counter() - start)
        lib.extism_plugin_free(plugin)
        if code != 0:
            sys.exit("the call failed")
    print(statistics.median(samples))


main()
