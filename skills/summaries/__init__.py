"""On-demand and nightly summaries, the digest, and the home page."""
