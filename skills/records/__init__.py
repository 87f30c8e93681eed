"""Saving, proposing, changing and listing the ledger's records."""
