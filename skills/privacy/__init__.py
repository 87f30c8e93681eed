"""Commands that show, limit and erase stored data."""
