"""Paying less for imports."""

import atexit
import gc
from collections.abc import Callable
from importlib import import_module

# Type checkers take this name as true, wherever it comes from. Importing `typing` would cost the relay 4 ms.
TYPE_CHECKING = False
# More than our largest program makes while it starts.
_IMPORTED_OBJECTS = 400_000


def spare_the_collector() -> None:
    """For our own programs. What they import lives to the end, so searching it only slows their start."""
    usual = gc.get_threshold()

    def resume(*_: object) -> None:
        gc.set_threshold(*usual)
        gc.callbacks.remove(resume)

    gc.set_threshold(_IMPORTED_OBJECTS)
    gc.callbacks.append(resume)
    atexit.register(gc.freeze)


def lazy_names(package: str, exports: dict[str, str]) -> Callable[[str], object]:
    """A module `__getattr__`. `exports` maps each submodule to its names, apart by spaces."""
    homes = {name: module for module, names in exports.items() for name in names.split()}

    def load(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{homes[name]}"), name)

    return load
