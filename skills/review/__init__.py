"""Review a change against the team's decisions, or explain a snippet."""
