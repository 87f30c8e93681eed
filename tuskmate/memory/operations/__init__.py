"""Use cases for operators and admins: health, usage, export and restore."""
