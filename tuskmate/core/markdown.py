"""Converts Markdown from an LLM or a locale file to reply blocks, without links or mentions."""

from markdown_it import MarkdownIt
from markdown_it.token import Token

from tuskmate.core.replies import Block, Span, build_code_block

_PARSER = MarkdownIt("commonmark", {"html": False})


def parse_markdown(text: str) -> list[Block]:
    blocks: list[Block] = []
    open_tokens: list[Token] = []
    for token in _PARSER.parse(text):
        if token.nesting > 0:
            open_tokens.append(token)
        elif token.nesting < 0:
            open_tokens.pop()
        elif token.type == "inline":
            blocks.append(_build_block(open_tokens, _build_spans(token)))
        elif token.content:
            blocks.append(build_code_block(token.content.rstrip("\n")))
    return blocks


def _build_block(open_tokens: list[Token], spans: tuple[Span, ...]) -> Block:
    for token in reversed(open_tokens):
        match token.type:
            case "heading_open":
                return Block(kind="heading", spans=spans)
            case "blockquote_open":
                return Block(kind="quote", spans=spans)
            case "list_item_open" if token.info:
                return Block(kind="paragraph", spans=(Span(text=f"{token.info}. "), *spans))
            case "list_item_open":
                return Block(kind="bullet", spans=spans)
    return Block(kind="paragraph", spans=spans)


def _build_spans(inline_token: Token) -> tuple[Span, ...]:
    spans: list[Span] = []
    bold_depth = 0
    for token in inline_token.children or []:
        if token.tag == "strong":
            bold_depth += token.nesting
        elif token.type == "code_inline":
            spans.append(Span(text=token.content, style="code"))
        elif token.tag == "br":
            spans.append(Span(text="\n"))
        elif token.content:
            # CommonMark does not parse bold next to Chinese punctuation, so remove leftover asterisks.
            spans.append(Span(text=token.content.replace("**", ""), style="bold" if bold_depth else "plain"))
    return tuple(span for span in spans if span.text)
