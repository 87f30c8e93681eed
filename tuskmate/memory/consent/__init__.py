"""Opt-outs and pauses, as time intervals in which messages are not stored."""
