"""Parses English and Chinese date phrases: future due dates and past periods."""

from tuskmate.text.dates.due import find_ambiguous_date, find_due_date
from tuskmate.text.dates.periods import Period, find_period

__all__ = ["Period", "find_ambiguous_date", "find_due_date", "find_period"]
