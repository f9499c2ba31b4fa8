"""Paying less for imports."""

import atexit
import gc
from collections.abc import Callable
from importlib import import_module

# Type checkers take this name as true, wherever it comes from. Importing `typing` would cost the relay 4 ms.
TYPE_CHECKING = False


def spare_the_collector() -> None:
    """For our own programs. What they import lives to the end, and searching it takes a fifth of a start."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def lazy_names(package: str, exports: dict[str, str]) -> Callable[[str], object]:
    """A module `__getattr__`. `exports` maps each submodule to its names, apart by spaces."""
    homes = {name: module for module, names in exports.items() for name in names.split()}

    def load(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{homes[name]}"), name)

    return load
