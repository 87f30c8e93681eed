"""`tuskmate manifest`."""

import json

import click

from tuskmate.core.settings import load_settings


@click.command("manifest")
@click.argument("platform", type=click.Choice(["slack", "feishu"], case_sensitive=False), default="slack")
@click.option("--url", help="For Slack over HTTP: the public address of /slack/events.")
def print_manifest(platform: str, url: str | None) -> None:
    """Print Slack's app manifest to paste, or Feishu's scopes and events to import."""
    if platform == "slack":
        from bot.slack import manifest as slack

        app_manifest = slack.build_manifest(load_settings(), url)
    else:
        from bot.feishu import manifest as feishu

        app_manifest = feishu.build_manifest()
    click.echo(json.dumps(app_manifest, ensure_ascii=False, indent=2))
