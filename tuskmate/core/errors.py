"""Errors that reach a person as a message, not as a traceback."""


class OperatorError(Exception):
    """A fault that the operator can fix. The message names the cause and, where known, the fix."""


class CommandError(Exception):
    """A request was refused and changed nothing.

    `code` identifies the reason, and is also the key of the locale string that `values` are formatted into.
    """

    def __init__(self, code: str, **values: object) -> None:
        super().__init__(code)
        self.code, self.values = code, values


class NotFoundError(CommandError):
    """The record or problem `key` does not exist or is outside the access scope; both look the same."""

    def __init__(self, key: str) -> None:
        super().__init__("common.no_such_record", key=key)


class PermissionDeniedError(CommandError):
    """The principal can see the target, but lacks the role that the operation requires."""

    def __init__(self, code: str = "common.admins_only", **values: object) -> None:
        super().__init__(code, **values)
