"""A hash of a function's code, and of the user's own functions, classes and constants that it uses.

It must differ after an edit, and must not differ otherwise, because paid steps run again when it does.
So a name counts by the code that sets it, and not by a value that the clock or earlier calls may have made.
"""

import ast
import copy
import dataclasses
import dis
import hashlib
import inspect
import sys
import sysconfig
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date, timedelta
from decimal import Decimal
from enum import Enum
from functools import cached_property, partial, singledispatchmethod
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from itertools import chain, repeat
from pathlib import PurePath
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from orchestra.workers.pipeline import sources
from orchestra.workers.pipeline.sources import Found, SourceFile

_SCALARS = (type(None), int, float, complex, str, bytes, PurePath, Enum, date, timedelta, Decimal, range)
_METHODS = (FunctionType, property, cached_property, staticmethod, classmethod, singledispatchmethod)
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_MISSING = object()


def code_hash(function: Callable[..., Any]) -> str:
    """`KIND:DIGEST`. Where there is no source, the bytecode counts, and the kind names the Python."""
    walk = _Walk(function)
    digest = hashlib.sha256(ascii(walk.parts).encode()).hexdigest()[:32]
    return f"{sys.implementation.cache_tag if walk.used_bytecode else 'source'}:{digest}"


def has_changed(stored: str | None, present: str) -> bool:
    """A result without a hash is kept, and so is one whose hash is of another Python's bytecode."""
    if stored is None:
        return False
    kinds = {stored.partition(":")[0], present.partition(":")[0]}
    return stored != present and (len(kinds) == 1 or "source" in kinds)


@dataclasses.dataclass(frozen=True)
class _Module:
    variables: Mapping[str, Any]
    file: SourceFile | None


class _Walk:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.parts: list[str] = []
        self.used_bytecode = False
        self._package = str(getattr(function, "__module__", "")).partition(".")[0]
        self._seen: set[object] = set()
        # By id. Holding them keeps their ids from being reused.
        self._objects: dict[int, object] = {}
        self._pending: deque[Callable[[], None]] = deque()
        # The step's module and the program may call functions that set another module's variables.
        programs = (sys.modules.get(name) for name in (getattr(function, "__module__", ""), "__main__"))
        self._programs = [_module(one) for one in programs if one and self._is_own_module(one)]
        self._follow(function)
        while self._pending:
            self._pending.popleft()()

    def _is_own(self, module: object, path: str | None) -> bool:
        """The standard library and installed packages are not, except the package of the step itself."""
        package = str(module).partition(".")[0]
        is_installed = bool({"site-packages", "dist-packages"}.intersection(PurePath(path or "").parts))
        if package == "orchestra" or is_installed:
            return package == self._package != "orchestra"
        if path is None:
            return package == "__main__"
        return not path.startswith((f"{_STANDARD_LIBRARY}/", "<frozen"))

    def _is_own_module(self, module: object) -> bool:
        if not isinstance(module, ModuleType):
            return False
        folder = next(iter(vars(module).get("__path__", ())), None)
        return self._is_own(module.__name__, vars(module).get("__file__") or folder)

    def _is_new(self, *key: object) -> bool:
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def _follow(self, *values: object) -> None:
        for value in values:
            if id(value) not in self._objects:
                self._objects[id(value)] = value
                self._pending.append(partial(self._visit, value))

    def _visit(self, value: object) -> None:
        if isinstance(value, FunctionType):
            if self._is_own(value.__globals__.get("__name__"), value.__code__.co_filename):
                self._function(value)
        elif isinstance(value, type):
            if self._is_own_module(module := sys.modules.get(value.__module__)) and module:
                self._class(value, _module(module))
        elif isinstance(value, MethodType):
            self._follow(value.__func__, value.__self__)
        elif isinstance(value, partial):
            self.parts += [str(_constant(one)) for one in (*value.args, *value.keywords.items())]
            self._follow(value.func)
        elif isinstance(value, property):
            self._follow(value.fget, value.fset)
        elif isinstance(value, cached_property):
            self._follow(value.func)
        elif isinstance(value, staticmethod | classmethod):
            self._follow(value.__func__)
        elif isinstance(value, singledispatchmethod):
            self._follow(value.dispatcher)
        else:
            # No statement names the functions that a decorator has registered.
            is_own = self._is_own_module(sys.modules.get(type(value).__module__))
            fields = getattr(value, "__dict__", None) if is_own else None
            self._follow(*_functions_in(value), *_functions_in(fields), type(value))
        # The overloads of a `singledispatch` function.
        if isinstance(value, FunctionType) and isinstance(
            by_type := vars(value).get("registry"), MappingProxyType
        ):
            self.parts += [getattr(one, "__name__", "") for one in by_type]
            self._follow(*by_type.values())
        # What a decorator wraps. A static look-up runs none of the object's code.
        if callable(value) and not isinstance(value, type):
            self._follow(inspect.getattr_static(value, "__wrapped__", None))

    def _function(self, function: FunctionType) -> None:
        code = function.__code__
        found = sources.find(code.co_filename, code)
        module = _Module(function.__globals__, found.file if found else sources.read(code.co_filename))
        steps = list(_instructions(code))
        attributes = sorted({one.argval for one in steps if one.opname in ("LOAD_ATTR", "LOAD_METHOD")})
        used = {one.argval for one in steps if one.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        written = {one.argval for one in steps if one.opname in ("STORE_GLOBAL", "STORE_DEREF")}
        if found:
            self._definition(function, found, module, "__doc__" in attributes)
        else:
            self.used_bytecode = True
            self.parts += [_bytecode(code), *map(_as_default, _defaults(function))]
            self.parts += [getattr(one, "__name__", str(one)) for one in function.__annotations__.values()]
            self._follow(*function.__annotations__.values())
        for name in sorted(used):
            self._global(module, name, attributes, name in written)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            scopes = found.scopes if found else _scopes_around(module.file, code)
            try:
                value = cell.cell_contents
            except ValueError:
                value = _MISSING
            self._variable(module, scopes, name, value, attributes, name in written)

    def _definition(self, function: FunctionType, found: Found, module: _Module, docstrings: bool) -> None:
        for definition in found.definitions:
            arguments = definition.args
            written = [*arguments.defaults, *filter(None, arguments.kw_defaults)]
            # A default that is a name counts below, by this function's own value: `size=size` in a loop.
            signature = [one for one in ast.iter_child_nodes(arguments) if not isinstance(one, ast.Name)]
            bare = copy.copy(definition)
            if not isinstance(bare, ast.Lambda):
                # `@flow.task(max_attempts=3)` changes no result. Other decorators count by their wrappers.
                bare.decorator_list = []
                signature += filter(None, [bare.returns])
            self.parts.append(sources.dump(bare, docstrings))
            self._used_by(module, signature)
            for default, value in zip(written, chain(_defaults(function), repeat(_MISSING)), strict=False):
                if isinstance(default, ast.Name):
                    self._variable(module, found.scopes, default.id, value, sources.attributes_in(definition))
            for node in ast.walk(definition):
                self._import(node, function.__globals__.get("__package__"))

    def _class(self, cls: type, module: _Module) -> None:
        definitions = module.file.classes.get(cls.__name__, []) if module.file else []
        for definition in definitions:
            self.parts.append(sources.dump(definition))
            fields = [one for one in definition.body if isinstance(one, ast.Assign | ast.AnnAssign)]
            self._used_by(
                module,
                [part for one in fields for part in (getattr(one, "annotation", None), one.value) if part],
            )
        for name, member in vars(cls).items():
            if isinstance(member, _METHODS):
                if not (definitions and _is_generated(member)):
                    self._follow(member)
            elif not (definitions or name.startswith("_")):
                self.parts.append(f"{name}={_constant(member)}")
        self._follow(*cls.__bases__)

    def _used_by(self, module: _Module, nodes: Sequence[ast.AST], scopes: Sequence[ast.AST] = ()) -> None:
        """`scopes` are the functions around the nodes. Their variables are known only by their code."""
        attributes = sources.attributes_in(*nodes)
        for name in sources.names_in(*nodes):
            if not (owners := sources.from_owner(scopes, name)):
                self._global(module, name, attributes)
            elif self._is_new(owners[0], name):
                self._variable(module, owners, name, _MISSING, attributes)

    def _global(self, module: _Module, name: str, attributes: Sequence[str], is_state: bool = False) -> None:
        if name.startswith("__") or not self._is_new(id(module.variables), name, *attributes):
            return
        value = module.variables.get(name, _MISSING)
        self._pending.append(partial(self._variable, module, (), name, value, attributes, is_state))

    def _variable(
        self,
        module: _Module,
        scopes: Sequence[ast.AST],
        name: str,
        value: object,
        attributes: Sequence[str],
        is_state: bool = False,
    ) -> None:
        if type(value).__module__.startswith("orchestra."):
            self._follow(value)
            return
        scopes = [*scopes, module.file.tree] if module.file else []
        # Past its owner, the name is another variable's.
        setters = scopes[: len(scopes) - len(sources.from_owner(scopes, name)) + 1]
        is_container = isinstance(value, dict | list | set)
        setting = [one for scope in setters for one in sources.assignments(scope, name, is_container)]
        is_state = is_state or bool(module.file and name in module.file.rebound)
        if module.file and not sources.from_owner(scopes[:-1], name):
            self._set_by_calls(module, name, is_container)
        if (
            not setting
            and (origin := _imported_from(module, scopes, name))
            and not isinstance(value, ModuleType)
        ):
            if self._is_own_module(origin[0]):
                self._global(_module(origin[0]), origin[1], attributes)
            else:
                self.parts.append(f"{name} from {origin[0].__name__}")
            return
        if not is_state and sources.is_fixed(scopes, setting) and (constant := _constant(value)):
            self.parts.append(f"{name}={constant}")
        elif setting or not callable(value):
            heads = [one for scope in setters for one in sources.conditions(scope, name, is_container)]
            code = [*setting, *heads]
            self.parts += map(sources.dump, code)
            self._used_by(module, code, scopes[:-1])
        if isinstance(value, ModuleType):
            if self._is_own_module(value):
                for attribute in attributes:
                    self._global(_module(value), attribute, attributes)
        elif not is_state:
            self._follow(value)

    def _set_by_calls(self, module: _Module, name: str, is_container: bool) -> None:
        modules = {one.file: one for one in (module, *self._programs, module) if one.file}
        for scope, code in sources.set_by_calls(tuple(modules), name, is_container):
            self.parts.append(sources.dump(list(code)))
            self._used_by(modules[scope.file], code, [] if scope.node is scope.file.tree else [scope.node])

    def _import(self, node: ast.AST, package: str | None) -> None:
        """A module that is imported inside a function may not be loaded yet, so all of its file counts."""
        for name in _imported_names(node, package):
            path = None
            for depth in range(1, name.count(".") + 2):
                part = ".".join(name.split(".")[:depth])
                spec = PathFinder.find_spec(part.rpartition(".")[2], path)
                if spec is None or (spec.origin and not self._is_own(part, spec.origin)):
                    break
                path = list(spec.submodule_search_locations or ())
                if spec.origin and self._is_new(spec.origin) and (file := sources.read(spec.origin)):
                    self.parts.append(sources.dump(file.tree))
                    inside = part if path else part.rpartition(".")[0]
                    self._pending += (
                        partial(self._import, one, inside)
                        for one in ast.walk(file.tree)
                        if isinstance(one, ast.Import | ast.ImportFrom)
                    )


def _module(module: ModuleType) -> _Module:
    path = vars(module).get("__file__")
    return _Module(vars(module), sources.read(path) if path and path.endswith(".py") else None)


def _functions_in(value: object, depth: int = 2) -> Iterator[object]:
    """The functions and classes in a container, or in the containers that it holds."""
    if isinstance(value, dict | list | tuple):
        for item in list(value.values() if isinstance(value, dict) else value):
            if isinstance(item, FunctionType | type):
                yield item
            elif depth:
                yield from _functions_in(item, depth - 1)


def _is_generated(method: Any) -> bool:
    """As by `dataclass`. Its code differs between versions of Python."""
    return isinstance(method, FunctionType) and inspect.unwrap(method).__code__.co_filename == "<string>"


def _scopes_around(file: SourceFile | None, code: CodeType) -> list[ast.AST]:
    """For code that a tool such as pytest has rewritten."""
    on_line = file.functions.get(code.co_firstlineno) if file else None
    return on_line[0][1] if on_line else []


def _absolute(node: ast.ImportFrom, package: str | None) -> str:
    try:
        return resolve_name("." * node.level + (node.module or ""), package)
    except ImportError:
        return ""


def _imported_names(node: ast.AST, package: str | None) -> list[str]:
    if isinstance(node, ast.ImportFrom):
        return [f"{_absolute(node, package)}.{alias.name}" for alias in node.names]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def _imported_from(module: _Module, scopes: Iterable[ast.AST], name: str) -> tuple[ModuleType, str] | None:
    """The module that a name's present value was imported from, and its name there."""
    for statement in (one for scope in scopes for one in sources.statements(scope)):
        if isinstance(statement, ast.ImportFrom):
            origin = sys.modules.get(_absolute(statement, module.variables.get("__package__")))
            for alias in statement.names if origin else ():
                theirs = name if alias.name == "*" else alias.name
                is_it = name == (alias.asname or theirs) and theirs in vars(origin)
                if (
                    origin
                    and is_it
                    and vars(origin)[theirs] is module.variables.get(name, vars(origin)[theirs])
                ):
                    return origin, theirs
    return None


def _defaults(function: FunctionType) -> list[object]:
    return [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]


def _as_default(value: object) -> str:
    return _constant(value) or type(value).__name__


def _constant(value: object) -> str | None:
    """A value that cannot change, as text that is the same in every process. None for any other."""
    if isinstance(value, Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, _SCALARS):
        return ascii(value)
    if isinstance(value, tuple | frozenset):
        items = list(map(_as_default, value))
        return f"({','.join(items if isinstance(value, tuple) else sorted(items))})"
    options = getattr(type(value), "__dataclass_params__", None)
    if dataclasses.is_dataclass(value) and options and options.frozen:
        return _constant(tuple(getattr(value, field.name, None) for field in dataclasses.fields(value)))
    return None


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _bytecode(code: CodeType) -> str:
    """Without line numbers, and with constants in place of their numbers, which a docstring would shift."""

    def argument(one: dis.Instruction) -> str:
        if one.arg is None or one.opcode not in dis.hasconst:
            return f"{one.arg} {one.argrepr}"
        constant = code.co_consts[one.arg]
        return _bytecode(constant) if isinstance(constant, CodeType) else _as_default(constant)

    steps = [f"{one.opname} {argument(one)}" for one in dis.get_instructions(code)]
    return ascii([code.co_varnames, code.co_argcount, code.co_kwonlyargcount, steps])
