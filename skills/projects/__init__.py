"""Commands for projects, project admins and linked accounts."""
