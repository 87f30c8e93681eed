"""Chat commands and replies for recurring problems."""
