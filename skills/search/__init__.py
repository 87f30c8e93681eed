"""Questions and conversation."""
