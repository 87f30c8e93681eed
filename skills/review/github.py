"""Download of a pull request's diff, only from the hosts in `github_hosts`."""

import re
from urllib.parse import urlsplit

from skills.request import CommandRequest
from tuskmate.core.errors import CommandError
from tuskmate.memory import code_sources
from tuskmate.text.diffs import MAX_DIFF_BYTES, DiffError

TIMEOUT_SECONDS = 15
_LINK = re.compile(
    r"https?://([\w.:-]{1,255})/(\w[\w.-]{0,99}/[\w.-]{0,99}\w)/pull/(\d{1,9})", re.ASCII | re.IGNORECASE
)


def fetch_linked_diff(request: CommandRequest, text: str) -> bytes:
    """Return the diff of the first pull request that `text` links to, or b"" if it has no such link.

    A private repository fails with "review.not_found", unless `code_sources` grants its token.
    """
    if not (link := _LINK.search(text)):
        return b""
    host, repository, number = link[1].lower().removeprefix("www."), link[2].lower(), int(link[3])
    settings = request.services.settings
    site_url = next((url for url in settings.github_hosts if urlsplit(url).netloc.lower() == host), None)
    if site_url is None:
        raise CommandError("review.unknown_host")
    api_url = "https://api.github.com" if host == "github.com" else f"{site_url.rstrip('/')}/api/v3"
    headers = {"Accept": "application/vnd.github.diff"}
    if token := code_sources.find_github_token(
        request.session, request.principal, settings, host, repository
    ):
        headers["Authorization"] = f"Bearer {token}"
    assert request.services.call_context
    with request.services.call_context.guard_call():
        return _download_diff(f"{api_url}/repos/{repository}/pulls/{number}", headers)


def _download_diff(url: str, headers: dict[str, str]) -> bytes:
    import httpx2

    diff = bytearray()
    try:
        with httpx2.stream("GET", url, headers=headers, timeout=TIMEOUT_SECONDS) as response:
            if response.status_code == 406:  # too large even for GitHub
                raise DiffError("too_large")
            if response.status_code != 200:
                is_missing = response.status_code in (301, 404)  # a moved repository is not followed
                raise CommandError("review.not_found" if is_missing else "review.unreachable")
            for chunk in response.iter_bytes():
                diff += chunk
                if len(diff) > MAX_DIFF_BYTES:
                    raise DiffError("too_large")
    except httpx2.HTTPError:
        raise CommandError("review.unreachable") from None
    return bytes(diff)
