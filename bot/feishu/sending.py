"""Sends a reply idempotently, with fallbacks for a rejected card or reply target."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from bot.feishu.api import Api, RejectedError
from bot.feishu.renderer import Renderer, encode_json, remove_pings, render_text_message
from bot.platform import Json, OutgoingMessage, PermanentPlatformError
from tuskmate.core.clock import get_utc_now
from tuskmate.core.locales import translate_string
from tuskmate.core.logging import log
from tuskmate.core.replies import Block

# The response to a click reverts any card update that arrives before it.
CLICK_RESPONSE_DELAY = timedelta(seconds=0.5)
PART_INTERVAL_SECONDS = 0.25  # the rate limit is five messages per second per chat

INVALID_CARD_CODES = {230001, 230025, 230099}
CONTENT_FILTER_CODES = {230022, 230028}
CANNOT_REPLY_CODES = {230011, 230019, 230050, 230054, 230071, 230072, 230110, 230111, 99992354}


@dataclass(frozen=True)
class Sender:
    api: Api
    renderer: Renderer
    outgoing: OutgoingMessage

    @property
    def _is_private(self) -> bool:
        return self.outgoing.reply.private or self.outgoing.home or self.outgoing.channel is None

    def send_message(self) -> str | None:
        first_message_id = None
        for index, blocks in enumerate(self.renderer.split_reply(self.outgoing.reply)):
            # All fallbacks of a part share one uuid, so Feishu posts at most one of them.
            uuid = f"{self.outgoing.uuid}-{index}"
            if index == 0:
                first_message_id = self._update_card(blocks) or self._post_part(blocks, uuid)
            else:
                time.sleep(PART_INTERVAL_SECONDS)
                self._post_part(blocks, uuid)
        return first_message_id

    def _update_card(self, blocks: Sequence[Block]) -> str | None:
        """Update `outgoing.replaces` and return its id, or None if absent, expired, recalled or public."""
        card_id = self.outgoing.replaces
        with suppress(PermanentPlatformError):
            if card_id and (not self._is_private or self._is_in_direct_chat(card_id)):
                time.sleep(_compute_update_delay(self.outgoing))
                content = encode_json(self.renderer.render_card(blocks))
                self.api.call_endpoint("PATCH", f"im/v1/messages/{card_id}", {"content": content})
                return card_id
        return None

    def _is_in_direct_chat(self, message_id: str) -> bool:
        chat_id = self.api.fetch_message(message_id).get("chat_id")
        return bool(chat_id) and self.api.fetch_data(f"im/v1/chats/{chat_id}").get("chat_mode") == "p2p"

    def _post_part(self, blocks: Sequence[Block], uuid: str) -> str:
        def post_content(message_type: str, content: Json) -> str:
            return self._route_message(
                {"msg_type": message_type, "content": encode_json(content), "uuid": uuid}
            )

        language = self.outgoing.language
        # Feishu rejects a card that mentions a former member, so retry without mentions.
        blocks_without_pings = remove_pings(blocks)
        card_variants = [blocks] if blocks_without_pings == list(blocks) else [blocks, blocks_without_pings]
        for card_blocks in card_variants:
            try:
                return post_content("interactive", self.renderer.render_card(card_blocks))
            except RejectedError as error:
                log.warning("Feishu rejected a card", code=error.code)
                if error.code in CONTENT_FILTER_CODES:
                    return post_content("text", {"text": translate_string(language, "feishu.filtered")})
                if error.code not in INVALID_CARD_CODES:
                    raise
        return post_content("text", render_text_message(blocks, language))

    def _route_message(self, message: Json) -> str:
        if self._is_private:
            return self._create_message(message, recipient_id=self.outgoing.person, id_type="open_id")
        if self.outgoing.thread:
            try:
                # A reply to a topic message joins the topic. Any other reply quotes its parent.
                path = f"im/v1/messages/{self.outgoing.thread}/reply"
                return str(self.api.call_endpoint("POST", path, message)["message_id"])
            except RejectedError as error:
                if error.code not in CANNOT_REPLY_CODES:
                    raise
        return self._create_message(message, recipient_id=self.outgoing.channel, id_type="chat_id")

    def _create_message(self, message: Json, *, recipient_id: str | None, id_type: str) -> str:
        if recipient_id is None:
            raise PermanentPlatformError("no_recipient")
        body = message | {"receive_id": recipient_id}
        return str(
            self.api.call_endpoint("POST", "im/v1/messages", body, receive_id_type=id_type)["message_id"]
        )


def _compute_update_delay(outgoing: OutgoingMessage) -> float:
    """Return the seconds until the click's response has arrived. It was sent before `created_at`."""
    age = max(get_utc_now() - outgoing.created_at, timedelta())
    return max(CLICK_RESPONSE_DELAY - age, timedelta()).total_seconds()
