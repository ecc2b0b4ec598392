"""Finds declared names in a release of nova by reading its source, not running it."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
import inspect

from nova_pcicare.boundary import contract

Parameter = inspect.Parameter


class NovaSource:
    def __init__(self, read: Callable[[str], bytes | None]) -> None:
        """``read`` returns a file such as nova/service.py, or None."""
        self._read = read
        self._modules: dict[str, ast.Module | None] = {}

    def has(self, name: contract.Name) -> bool:
        for scope in self._scopes(*name.owner.partition(":")[::2]):
            for node in scope.body:
                if isinstance(node, ast.FunctionDef) and node.name == name.attribute:
                    return name.parameters is None or name.fits(_signature(node))
            if name.attribute in _assigned(scope):
                return name.parameters is None
        return False

    def _module(self, dotted: str) -> ast.Module | None:
        if dotted not in self._modules:
            path = dotted.replace(".", "/")
            source = self._read(f"{path}.py") or self._read(f"{path}/__init__.py")
            self._modules[dotted] = ast.parse(source) if source else None
        return self._modules[dotted]

    def _scopes(
        self, dotted: str, class_name: str
    ) -> Iterator[ast.Module | ast.ClassDef]:
        """Yield the module, or the class followed by those of its bases in nova."""
        module = self._module(dotted)
        if module and not class_name:
            yield module
        for node in module.body if module else ():
            if isinstance(node, ast.ClassDef) and node.name == class_name:
                yield node
                imports = dict(_imports(module))
                for base in map(ast.unparse, node.bases):
                    first, dot, rest = base.partition(".")
                    full = imports.get(first, f"{dotted}.{first}") + dot + rest
                    yield from self._scopes(*full.rpartition(".")[::2])


def _imports(module: ast.Module) -> Iterator[tuple[str, str]]:
    for node in module.body:
        if isinstance(node, ast.ImportFrom):
            for each in node.names:
                yield each.asname or each.name, f"{node.module}.{each.name}"
        elif isinstance(node, ast.Import):
            for each in node.names:
                top = each.name.partition(".")[0]
                yield (each.asname, each.name) if each.asname else (top, top)


def _assigned(scope: ast.Module | ast.ClassDef) -> Iterator[str]:
    """Variables and imports, attributes of instances, and the fields of an object."""
    for node in scope.body:
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            yield from (each.asname or each.name for each in node.names)
        elif isinstance(node, ast.AnnAssign):
            yield ast.unparse(node.target)
        elif isinstance(node, ast.Assign):
            targets = [ast.unparse(target) for target in node.targets]
            yield from targets
            if targets == ["fields"] and isinstance(node.value, ast.Dict):
                yield from (getattr(key, "value", "") for key in node.value.keys)
    for node in ast.walk(scope) if isinstance(scope, ast.ClassDef) else ():
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self":
            yield node.attr


def _signature(function: ast.FunctionDef) -> list[Parameter]:
    arguments = function.args
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    found = [
        *(
            (a, Parameter.POSITIONAL_OR_KEYWORD, d)
            for a, d in zip(positional, defaults)
        ),
        (arguments.vararg, Parameter.VAR_POSITIONAL, None),
        *(
            (a, Parameter.KEYWORD_ONLY, d)
            for a, d in zip(arguments.kwonlyargs, arguments.kw_defaults)
        ),
        (arguments.kwarg, Parameter.VAR_KEYWORD, None),
    ]
    return [
        Parameter(argument.arg, kind, default=default or Parameter.empty)
        for argument, kind, default in found
        if argument and argument.arg not in ("self", "cls")
    ]
