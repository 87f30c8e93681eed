"""The design rules that import-linter cannot express, checked on the syntax tree."""

import ast
from pathlib import Path

ROOT = Path(__file__).parent.parent
SOURCE_PACKAGES = ("api", "bot", "cli", "skills", "tuskmate", "workers")
TRANSACTION_ATTRIBUTES = {
    "commit",
    "rollback",
    "begin_transaction",
    "session_factory",
    "commit_at_each_yield",
}


def find_nodes(directories, predicate):
    """Return "path:line" for each node under `directories` that satisfies `predicate`."""
    return [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for directory in directories
        for path in (ROOT / directory).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if predicate(node)
    ]


def get_last_name(node):
    """Return "c" for the expression `c` or `a.b.c`, and None for any other node."""
    return getattr(node, "attr", None) or getattr(node, "id", None)


def test_only_entry_points_control_transactions():
    def controls_transaction(node):
        return isinstance(node, ast.Attribute) and node.attr in TRANSACTION_ATTRIBUTES

    assert find_nodes(["workers"], controls_transaction)
    locations = find_nodes(["skills", "tuskmate"], controls_transaction)
    assert [location for location in locations if not location.startswith("tuskmate/storage/")] == []


def test_skills_call_no_session_method():
    def calls_session(node):
        is_method_call = isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
        return is_method_call and get_last_name(node.func.value) == "session"

    assert find_nodes(["tuskmate/memory"], calls_session)
    assert find_nodes(["skills"], calls_session) == []


def test_only_access_module_constructs_principals_and_scopes():
    def constructs_scope(node):
        return isinstance(node, ast.Call) and get_last_name(node.func) in ("AccessScope", "Principal")

    paths = {location.partition(":")[0] for location in find_nodes(SOURCE_PACKAGES, constructs_scope)}
    assert paths == {"tuskmate/memory/access.py"}
