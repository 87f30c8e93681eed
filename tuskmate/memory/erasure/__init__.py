"""Erasure of messages and records, and of everything derived from them."""
