"""Faster starts: names that are imported on first use, and no garbage collection during imports."""

import atexit
import gc
from collections.abc import Callable
from importlib import import_module

# Type checkers take this name as true, wherever it comes from. Importing `typing` would cost the relay 4 ms.
TYPE_CHECKING = False
# More than our largest program makes while it starts.
_IMPORTED_OBJECTS = 400_000
_USUAL = gc.get_threshold()


def pause_gc() -> None:
    """For our own programs. What they import lives to the end, so searching it only slows their start."""
    gc.set_threshold(_IMPORTED_OBJECTS)
    gc.callbacks.append(_collect_as_usual)
    atexit.register(gc.freeze)


def resume_gc() -> None:
    """For a long-running program, once it has started. Otherwise its garbage would pile up."""
    if _collect_as_usual in gc.callbacks:
        gc.freeze()
        _collect_as_usual()


def _collect_as_usual(*_: object) -> None:
    gc.callbacks[:] = [callback for callback in gc.callbacks if callback is not _collect_as_usual]
    gc.set_threshold(*_USUAL)


def lazy_names(package: str, exports: dict[str, str]) -> Callable[[str], object]:
    """A module `__getattr__`. `exports` maps each submodule to its names, separated by spaces."""
    homes = {name: module for module, names in exports.items() for name in names.split()}

    def load(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{homes[name]}"), name)

    return load
