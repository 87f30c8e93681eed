"""Use cases for recurring problems: detection, counting, advice, escalation and resolution."""

from tuskmate.memory.problems.dictionary import load_dictionary
from tuskmate.memory.problems.views import list_problem_rows

__all__ = ["list_problem_rows", "load_dictionary"]
