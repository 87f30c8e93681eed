"""Extraction of decisions, tasks, owners and facts from messages. Extracted records are only proposed."""
