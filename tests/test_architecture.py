"""The rules of docs/architecture.md that import-linter cannot state."""

import ast
from functools import cache
from pathlib import Path

import pytest

import fracopt
from fracopt import methods

ROOT = Path(fracopt.__file__).parent
SOURCES = {
    path.relative_to(ROOT).as_posix(): path.read_text("utf-8") for path in ROOT.rglob("*.py")
}
ROWS = [each for each in vars(methods).values() if isinstance(each, methods.Method)]
SEARCH = "solvers/search.py"
#: Methods that run another on a subproblem of their own. They do not choose it for the user's.
SUBROUTINES = {
    "solvers/integer/subproblems.py": {"solve_smooth"},
    "modelling/rewriting/surrogates.py": {"ascend"},
}


@cache
def all_nodes(source):
    return list(ast.walk(ast.parse(source)))


def nodes(source, kind):
    return [node for node in all_nodes(source) if isinstance(node, kind)]


def name_of(node):
    return getattr(node, "id", None) or getattr(node, "attr", "")


def called(source):
    return {name_of(call.func) for call in nodes(source, ast.Call)}


def imported_methods(source):
    entries = {f"fracopt.{row.function}" for row in ROWS}
    imports = [
        (node.module, each.name) for node in nodes(source, ast.ImportFrom) for each in node.names
    ]
    return {name for module, name in imports if f"{module}:{name}" in entries}


def changes_a_search(source):
    attributes = nodes(source, ast.Attribute)
    of_search = [node for node in attributes if name_of(node.value).endswith("search")]
    writes = any(not isinstance(node.ctx, ast.Load) for node in of_search)
    return writes or any(node.attr == "_state" for node in attributes)


def says_optimal(source):
    """Whether `Status.OPTIMAL` is passed on or stored. Comparing with it is harmless."""
    uses = [call.args + [each.value for each in call.keywords] for call in nodes(source, ast.Call)]
    uses += [getattr(each.value, "elts", [each.value]) for each in nodes(source, ast.Assign)]
    return any(name_of(node) == "OPTIMAL" for each in uses for node in each)


def test_only_the_table_chooses_a_method():
    imports = {path: imported_methods(source) for path, source in SOURCES.items()}
    assert {path: names for path, names in imports.items() if names} == SUBROUTINES
    choosing = {
        path for path, source in SOURCES.items() if {"Method", "run_method"} & called(source)
    }
    assert choosing == {"methods.py"}


def test_only_the_search_changes_its_state():
    assert {path for path, source in SOURCES.items() if changes_a_search(source)} == {SEARCH}


def test_only_the_search_builds_a_result_or_calls_it_optimal():
    assert {path for path, source in SOURCES.items() if "Result" in called(source)} == {SEARCH}
    assert {path for path, source in SOURCES.items() if says_optimal(source)} == {SEARCH}


@pytest.mark.parametrize(
    ("check", "source"),
    [
        (changes_a_search, "self.search.bound = 1"),
        (changes_a_search, "search.history += [step]"),
        (changes_a_search, "other._state.bound"),
        (says_optimal, "replace(result, status=Status.OPTIMAL)"),
        (says_optimal, "status, message = Status.OPTIMAL, ''"),
        (imported_methods, "from fracopt.solvers.tree.solver import solve_globally"),
    ],
)
def test_each_check_sees_a_breach(check, source):
    assert check(source)
