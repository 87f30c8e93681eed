"""Summaries of message windows, digests and lists of changes."""
