"""Latency and CPU benchmarks of the real programs, with fake Slack and Feishu servers on loopback."""
