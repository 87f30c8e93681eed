"""The Slack adapter: events, Web API, app manifest and export files."""
