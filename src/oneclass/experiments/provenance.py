"""Identify the code behind a result, so that results from before and after an edit stay apart."""

import ast
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import ModuleType

from oneclass.methods.base import Method
from oneclass.runtime import files

_OUR_METHODS = ("oneclass.methods.", "oneclass.models.")
_SOURCES: dict[str, tuple[object, str]] = {}  # by module: its spec, which a reload renews, and text


def code_digest(method: Method) -> str:
    """Hash the modules that define a method, and the methods, models and user's code they import.

    Comments, docstrings and formatting don't count. Nor do libraries, or other methods' files.
    """
    for name, module in list(sys.modules.items()):
        if name.startswith(_OUR_METHODS):
            _source(module)  # now, before an edit that a later job of this process would not run
    pending = [sys.modules[type(part).__module__] for part in _parts(method)]
    packages = {module.__name__.partition(".")[0] for module in pending}
    code = {}
    while pending:
        module = pending.pop()
        if module.__name__ not in code:
            tree = ast.parse(_source(module))
            pending.extend(_imported(tree, module, packages))
            code[module.__name__] = _without_docstrings(tree)
    return files.fingerprint(code)


def _parts(method: Method) -> Iterator[Method]:
    yield method
    for value in (*vars(method).values(), *getattr(method, "_modules", {}).values()):
        if isinstance(value, Method):
            yield from _parts(value)


def _source(module: ModuleType) -> str:
    """Read a module's source once for each time that it is loaded."""
    known = _SOURCES.get(module.__name__)
    if known is None or known[0] is not module.__spec__:
        text = ""
        with suppress(OSError, TypeError):  # compiled, or typed at a prompt
            text = inspect.getsource(module)
        known = _SOURCES[module.__name__] = module.__spec__, text
    return known[1]


def _imported(tree: ast.AST, module: ModuleType, packages: set[str]) -> Iterator[ModuleType]:
    """Yield the modules that count among those from which a module imports."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            wanted = [(alias.name, "") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            relative = "." * node.level + (node.module or "")
            origin = importlib.util.resolve_name(relative, module.__package__)
            wanted = [(origin, alias.name) for alias in node.names]
        else:
            continue
        for origin, name in wanted:
            with suppress(ImportError):  # an optional one
                if _counts(f"{origin}.{name}", packages):
                    yield _defining_module(importlib.import_module(origin), name)


def _defining_module(origin: ModuleType, name: str) -> ModuleType:
    """See through our packages' `__init__`, which would make every model count for each method."""
    if not (name and hasattr(origin, "__path__")):
        return origin
    with suppress(ImportError):
        return importlib.import_module(f"{origin.__name__}.{name}")
    ours = origin.__name__.startswith("oneclass.")
    return (ours and inspect.getmodule(getattr(origin, name, None))) or origin


def _counts(name: str, packages: set[str]) -> bool:
    """Whether a module is a method or model, in the method's own package, or not installed."""
    package = name.partition(".")[0]
    if package == "oneclass":
        return f"{name}.".startswith(_OUR_METHODS)
    if package in packages:
        return True
    if package in sys.stdlib_module_names or package == "__main__":
        return False
    spec = importlib.util.find_spec(package)
    places = [spec.origin or "", *(spec.submodule_search_locations or ())] if spec else []
    return bool(places) and not any("-packages" in place for place in places)


def _without_docstrings(tree: ast.AST) -> str:
    documented = ast.Module, ast.ClassDef, ast.FunctionDef
    for node in ast.walk(tree):
        if isinstance(node, documented) and ast.get_docstring(node) is not None:
            del node.body[0]
    return ast.unparse(tree)
