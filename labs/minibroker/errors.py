"""A refusal, on its way to the client as `ERR CODE {"message": ...}`."""

from typing import Any

Fields = dict[str, Any]  # a JSON object


class KafkaError(Exception):
    """The code is for programs, and the message for people.

    A client must be able to tell whether it is safe to try again. So every code but one promises that the request
    changed nothing. The exception is OUTCOME_UNKNOWN.
    """

    def __init__(self, code: str, message: str, **fields: Any) -> None:
        super().__init__(message)
        self.code = code
        self.fields: Fields = {"message": message, **fields}
