"""Makes Python fit for a plugin: an image of its memory, without the files that it came from.

Left alone, Python would look for those files at an import or a traceback, and the user would be
asked about each.
"""

import importlib
import io
import linecache
import sys
from importlib.machinery import PathFinder

# The standard library imports these within functions that many plugins call.
_LATE = """
    _colorize _strptime ast copy difflib gettext locale shutil textwrap tokenize unicodedata warnings
    encodings.ascii encodings.cp437 encodings.cp1252 encodings.idna encodings.latin_1
    encodings.unicode_escape encodings.utf_8_sig encodings.utf_16 encodings.utf_16_le
"""


class _NoFiles:
    @staticmethod
    def find_spec(name: str, *_: object, **__: object) -> None:
        hint = f"`{name}` is not in the plugin: import it at the top of app.py"
        raise ModuleNotFoundError(hint, name=name)


def _refuse_pseudo_files(event: str, args: tuple[object, ...]) -> None:
    # For a syntax error, which formatting a traceback can raise, the parser opens its "file".
    if event == "open" and args[0] in ("<unknown>", "<string>"):
        raise FileNotFoundError(args[0])


def prepare() -> None:
    """At the build: takes in what will be needed later."""
    for name in _LATE.split():
        importlib.import_module(name)
    library = linecache.__file__.removesuffix("linecache.py")
    for module in list(sys.modules.values()):
        path = getattr(module, "__file__", None)
        if path and path.endswith(".py") and not path.startswith(library):
            # Without a time, the entry is never checked against its file.
            linecache.cache[path] = (0, None, linecache.getlines(path), path)


def resume(args: list[str]) -> None:
    """At the start of a run."""
    sys.meta_path[:] = [*(f for f in sys.meta_path if f is not PathFinder), _NoFiles]
    linecache.updatecache = lambda filename, module_globals=None: []
    sys.addaudithook(_refuse_pseudo_files)
    sys.argv[:] = ["app.py", *args]
    # Keeps `print` in order with events and commands, and shows it while the task runs.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
