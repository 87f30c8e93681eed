"""Projects, their admins, and the linking of channels and accounts."""
