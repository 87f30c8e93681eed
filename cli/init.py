"""`tuskmate init`."""

from pathlib import Path

import click
from dotenv import dotenv_values, set_key

ENV_PATH = Path(".env")
PROVIDERS = {
    "openai": ("https://api.openai.com/v1", "gpt-4.1-mini"),
    "deepseek": ("https://api.deepseek.com", "deepseek-chat"),
    "qwen": ("https://dashscope.aliyuncs.com/compatible-mode/v1", "qwen-plus"),
    "ollama": ("http://127.0.0.1:11434/v1", "qwen3"),
    "vllm": ("http://127.0.0.1:8000/v1", ""),
    "other": ("", ""),
}
TOKEN_PREFIXES = {"SLACK_BOT_TOKEN": "xoxb-", "SLACK_APP_TOKEN": "xapp-"}
FEISHU_DOMAINS = {"feishu": "https://open.feishu.cn", "lark": "https://open.larksuite.com"}


@click.command("init")
def write_settings() -> None:
    """Answer a few questions and write .env. Whatever else it holds is kept."""
    existing_values = dotenv_values(ENV_PATH, encoding="utf-8-sig")

    def prompt_setting(name: str, question: str, default: str | None = None) -> None:
        is_secret = name.endswith(("_TOKEN", "_SECRET", "_KEY"))
        hint = " (Enter keeps the present one)" if is_secret and default else ""
        answer = click.prompt(
            question + hint, default=default, hide_input=is_secret, show_default=not is_secret
        )
        answers[name] = answer.strip()
        if not answers[name].startswith(prefix := TOKEN_PREFIXES.get(name, "")):
            click.echo(f"That should start with {prefix}")
            prompt_setting(name, question, default)

    answers: dict[str, str] = {}
    if click.confirm("Use Slack? (`tuskmate manifest` prints the app to create)", default=True):
        prompt_setting("SLACK_BOT_TOKEN", "Bot token (xoxb-…)", existing_values.get("SLACK_BOT_TOKEN"))
        prompt_setting("SLACK_APP_TOKEN", "App-level token (xapp-…)", existing_values.get("SLACK_APP_TOKEN"))
    feishu_edition = click.confirm("Use Feishu or Lark?") and _prompt_choice("Which?", list(FEISHU_DOMAINS))
    if feishu_edition:
        answers["FEISHU_DOMAIN"] = FEISHU_DOMAINS[feishu_edition]
        prompt_setting("FEISHU_APP_ID", "App ID (cli_…)", existing_values.get("FEISHU_APP_ID"))
        prompt_setting("FEISHU_APP_SECRET", "App secret", existing_values.get("FEISHU_APP_SECRET"))
    provider = _prompt_choice("Language model? (it works without one)", ["none", *PROVIDERS])
    if provider != "none":
        url, model_name = PROVIDERS[provider]
        prompt_setting("OPENAI_BASE_URL", "Base URL", url or None)
        prompt_setting("TUSKMATE_MODEL", "Model", model_name or None)
        # A key is kept only for the provider that it was given for.
        is_same_provider = answers["OPENAI_BASE_URL"] == existing_values.get("OPENAI_BASE_URL")
        prompt_setting(
            "OPENAI_API_KEY",
            "API key, if it needs one",
            (is_same_provider and existing_values.get("OPENAI_API_KEY")) or "",
        )
    elif existing_values.get("TUSKMATE_MODEL") and not click.confirm(
        f"Keep using {existing_values['TUSKMATE_MODEL']}?", default=True
    ):
        answers["TUSKMATE_MODEL"] = ""
    answers["TUSKMATE_LANGUAGE"] = _prompt_choice(
        "Language, until a channel shows its own",
        ["zh", "en"] if feishu_edition == "feishu" else ["en", "zh"],
    )

    ENV_PATH.touch()
    for name, value in answers.items():
        set_key(ENV_PATH, name, value, quote_mode="never" if set(value).isdisjoint(" #'\"") else "always")
    ENV_PATH.chmod(0o600)
    next_command = "run" if {"SLACK_BOT_TOKEN", "FEISHU_APP_ID"} & {*answers, *existing_values} else "chat"
    click.echo(f"Wrote {ENV_PATH}. Next: `tuskmate doctor`, then `tuskmate {next_command}`.")


def _prompt_choice(question: str, choices: list[str]) -> str:
    return str(click.prompt(question, type=click.Choice(choices, case_sensitive=False), default=choices[0]))
