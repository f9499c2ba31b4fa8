"""The source of the code that is running, without its comments, docstrings and layout."""

import ast
import linecache
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_NAMED = (ast.FunctionDef, ast.AsyncFunctionDef)
_FUNCTIONS = (*_NAMED, ast.Lambda)
_SCOPES = (*_FUNCTIONS, ast.ClassDef)
_LOOPS = (ast.For, ast.AsyncFor)
# These call nothing, and build nothing that can change.
_PLAIN = (
    *(ast.Constant, ast.Tuple, ast.Name, ast.Attribute, ast.Subscript, ast.Load),
    *(ast.BinOp, ast.operator, ast.UnaryOp, ast.unaryop, ast.JoinedStr, ast.FormattedValue),
)


@dataclass(frozen=True, eq=False)
class SourceFile:
    tree: ast.Module
    # By a definition's first line, that of its decorators included. Each comes with the scopes around it.
    functions: dict[int, list[tuple[Definition, list[ast.AST]]]]
    classes: dict[str, list[ast.ClassDef]]
    compiled: frozenset[CodeType]
    # The names that a function declares global or nonlocal. They hold state.
    rebound: frozenset[str]


@dataclass(frozen=True)
class Found:
    file: SourceFile
    # Several only for lambdas that share a line.
    definitions: list[Definition]
    # The innermost first.
    scopes: list[ast.AST]


@dataclass(frozen=True)
class Scope:
    """A module's top level, or one of its functions."""

    file: SourceFile
    node: ast.AST


@dataclass(frozen=True)
class _Call:
    caller: Scope
    callee: Scope
    arguments: list[ast.expr]
    keywords: list[ast.keyword]
    conditions: list[ast.expr]


def read(path: str) -> SourceFile | None:
    linecache.checkcache(path)
    text = "".join(linecache.getlines(path))
    return _parse(text) if text else None


@lru_cache(maxsize=4096)
def find(path: str, code: CodeType) -> Found | None:
    """None if there is no source, or if the file has been edited and no longer holds this code."""
    file = read(path)
    if file is None or code not in file.compiled:
        return None
    on_line = file.functions.get(code.co_firstlineno, [])
    named = [one for one in on_line if getattr(one[0], "name", "<lambda>") == code.co_name]
    return Found(file, [definition for definition, _ in named], named[0][1]) if named else None


def dump(node: object, docstrings: bool = False) -> str:
    """Unlike ast.dump, the same in every version of Python: new fields are empty, and are left out."""
    if isinstance(node, list):
        kept = (one for one in node if docstrings or not _is_docstring(one))
        return f"[{','.join(dump(one, docstrings) for one in kept)}]"
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if not isinstance(node, ast.AST):
        return ascii(node)
    fields = (f"{name}={dump(value, docstrings)}" for name, value in ast.iter_fields(node) if value)
    return f"{type(node).__name__}({','.join(fields)})"


def names_in(*nodes: ast.AST) -> list[str]:
    return sorted({one.id for node in nodes for one in ast.walk(node) if isinstance(one, ast.Name)})


def attributes_in(*nodes: ast.AST) -> list[str]:
    return sorted({one.attr for node in nodes for one in ast.walk(node) if isinstance(one, ast.Attribute)})


def statements(scope: ast.AST) -> Iterator[ast.stmt]:
    """A scope's own, also those under `if`, `with` and the like."""
    for child in ast.iter_child_nodes(scope):
        if isinstance(child, ast.stmt):
            yield child
        if not isinstance(child, (ast.expr, *_SCOPES)):
            yield from statements(child)


@lru_cache(maxsize=4096)
def assignments(scope: ast.AST, name: str, with_calls: bool) -> list[ast.stmt]:
    """The statements that set the name or a part of it. `with_calls` adds those like `name.append(1)`."""

    def targets(statement: ast.stmt) -> list[ast.expr]:
        match statement:
            case ast.Assign():
                return statement.targets
            case ast.AugAssign() | ast.AnnAssign(value=ast.expr()):
                return [statement.target]
            case ast.With():
                return [item.optional_vars for item in statement.items if item.optional_vars]
            case ast.Expr(value=ast.Call(func=ast.Attribute() as method)) if with_calls:
                return [method]
        return []

    found = [one for one in statements(scope) if any(name in _roots(target) for target in targets(one))]
    return [ast.With(one.items, []) if isinstance(one, ast.With) else one for one in found]


@lru_cache(maxsize=4096)
def conditions(scope: ast.AST, name: str, with_calls: bool) -> list[ast.expr]:
    """What decides whether and how often the name is set: the heads of `if`, `while`, `match` and `for`."""
    found = []
    for one in statements(scope):
        if head := _head(one):
            is_loop_variable = isinstance(one, _LOOPS) and name in _roots(one.target)
            if is_loop_variable or assignments(one, name, with_calls):
                found += head
    return found


@lru_cache(maxsize=4096)
def set_by_calls(
    files: tuple[SourceFile, ...], name: str, with_calls: bool
) -> list[tuple[Scope, Sequence[ast.AST]]]:
    """The code that sets a global of the first file from inside functions that the files call as they load.

    That is the statements that set it, and the arguments and conditions of the calls that lead to them.
    What only steps write is left out: it is state, such as a log or a cache.
    """
    found: dict[Scope, list[ast.AST]] = {}
    calls = _calls_on_load(files)
    for call in calls:
        function = call.callee.node
        assert isinstance(function, _FUNCTIONS)
        parameters = [one.arg for one in (*function.args.posonlyargs, *function.args.args)]
        given = [*zip(parameters, call.arguments, strict=False), *((k.arg, k.value) for k in call.keywords)]
        aliases = [one for one, value in given if one and getattr(value, "id", None) == name]
        is_declared = any(isinstance(one, ast.Global) and name in one.names for one in statements(function))
        if call.callee.file is files[0] and (is_declared or not _owns(function, name)):
            aliases.append(name)
        for alias in aliases:
            if setting := assignments(function, alias, with_calls):
                defaults = [*function.args.defaults, *filter(None, function.args.kw_defaults)]
                found[call.callee] = [*setting, *conditions(function, alias, with_calls), *defaults]
    code: list[tuple[Scope, Sequence[ast.AST]]] = list(found.items())
    leading = list(found)
    for callee in leading:
        for call in calls:
            if call.callee == callee:
                code.append((call.caller, [*call.arguments, *call.keywords, *call.conditions]))
                if call.caller not in leading:
                    leading.append(call.caller)
    return code


@lru_cache(maxsize=256)
def _calls_on_load(files: tuple[SourceFile, ...]) -> list[_Call]:
    """Functions are matched by name alone. Calling a `@flow.task` function only makes a step."""
    by_name: dict[str, list[Scope]] = {}
    for file in files:
        for node in ast.walk(file.tree):
            if isinstance(node, _NAMED) and "task" not in map(_called_name, node.decorator_list):
                by_name.setdefault(node.name, []).append(Scope(file, node))
    calls, reached = [], [Scope(file, file.tree) for file in files]
    for caller in reached:
        for node, heads, is_decorator in _calls_in(caller.node, []):
            callees = by_name.get(_called_name(node), [])
            arguments, keywords = (node.args, node.keywords) if isinstance(node, ast.Call) else ([], [])
            if is_decorator and isinstance(node, ast.Call):  # It returns the function that decorates.
                inner = [Scope(one.file, part) for one in callees for part in statements(one.node)]
                callees = callees + [one for one in inner if isinstance(one.node, _NAMED)]
            calls += [_Call(caller, callee, arguments, keywords, heads) for callee in callees]
            reached += [one for one in callees if one not in reached]
    return calls


def _calls_in(node: ast.AST, heads: list[ast.expr]) -> Iterator[tuple[ast.expr, list[ast.expr], bool]]:
    """A scope's own calls, each with the conditions around it and whether it is a decorator."""
    for child in ast.iter_child_nodes(node):
        yield from ((one, heads, True) for one in getattr(child, "decorator_list", ()))
        if isinstance(child, ast.Call):
            yield child, heads, False
        if not isinstance(child, _SCOPES):
            yield from _calls_in(child, heads + _head(child))


def _called_name(node: ast.expr) -> str:
    function = node.func if isinstance(node, ast.Call) else node
    return str(getattr(function, "id", None) or getattr(function, "attr", ""))


def _head(node: ast.AST) -> list[ast.expr]:
    """The expression that an `if`, `while`, `match` or `for` depends on, unless that is only `__name__`."""
    if not isinstance(node, (ast.If, ast.While, ast.Match, *_LOOPS)):
        return []
    head = next(getattr(node, field) for field in ("test", "subject", "iter") if field in node._fields)
    return [] if names_in(head) == ["__name__"] else [head]


def from_owner(scopes: Sequence[ast.AST], name: str) -> Sequence[ast.AST]:
    """The scope whose variable it is, and those around that. None do, for an import or a definition."""
    return next((scopes[index:] for index, scope in enumerate(scopes) if _owns(scope, name)), [])


def is_fixed(scopes: Sequence[ast.AST], setting: Sequence[ast.stmt], seen: Sequence[str] = ()) -> bool:
    """Whether its value follows from literals, parameters and loop variables alone."""
    values = [getattr(one, "value", one) for one in setting]
    if not all(isinstance(node, _PLAIN) for value in values for node in ast.walk(value)):
        return False
    for name in set(names_in(*values)).difference(seen):
        owners = from_owner(scopes, name)
        if not (owners and is_fixed(owners, assignments(owners[0], name, False), [*seen, name])):
            return False
    return True


@lru_cache(maxsize=4096)
def _owns(scope: ast.AST, name: str) -> bool:
    parameters = ast.iter_child_nodes(scope.args) if isinstance(scope, _FUNCTIONS) else ()
    loops = (one.target for one in statements(scope) if isinstance(one, _LOOPS))
    nodes = (node for one in (*loops, *assignments(scope, name, False)) for node in ast.walk(one))
    return any(isinstance(one, ast.arg) and one.arg == name for one in parameters) or any(
        isinstance(one, ast.Name) and one.id == name and isinstance(one.ctx, ast.Store) for one in nodes
    )


def _roots(target: ast.expr) -> list[str]:
    if isinstance(target, ast.Attribute | ast.Subscript | ast.Starred):
        return _roots(target.value)
    if isinstance(target, ast.Tuple | ast.List):
        return [name for one in target.elts for name in _roots(one)]
    return [target.id] if isinstance(target, ast.Name) else []


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


@lru_cache(maxsize=256)
def _parse(text: str) -> SourceFile | None:
    try:
        # The user saw these when the file was imported.
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
            compiled = [compile(tree, "", "exec", dont_inherit=True)]
    except (SyntaxError, ValueError):
        return None
    for code in compiled:
        compiled += [one for one in code.co_consts if isinstance(one, CodeType)]
    declared = (one.names for one in ast.walk(tree) if isinstance(one, ast.Global | ast.Nonlocal))
    file = SourceFile(
        tree, {}, {}, frozenset(compiled), frozenset(name for names in declared for name in names)
    )
    pending: list[tuple[ast.AST, list[ast.AST]]] = [(tree, [])]
    for node, around in pending:
        if isinstance(node, _FUNCTIONS):
            first = min(one.lineno for one in (node, *getattr(node, "decorator_list", ())))
            file.functions.setdefault(first, []).append((node, around))
            around = [node, *around]
        elif isinstance(node, ast.ClassDef):
            file.classes.setdefault(node.name, []).append(node)
        pending += [(child, around) for child in ast.iter_child_nodes(node)]
    return file
