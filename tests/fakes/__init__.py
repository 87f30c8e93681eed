"""Fake remote services that listen on loopback."""
