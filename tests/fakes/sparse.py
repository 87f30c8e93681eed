"""Removes optional fields from payloads, to simulate a server that omits them."""


def omit_fields(fields, node):
    if isinstance(node, dict):
        return {key: omit_fields(fields, value) for key, value in node.items() if key not in fields}
    return [omit_fields(fields, item) for item in node] if isinstance(node, list) else node
