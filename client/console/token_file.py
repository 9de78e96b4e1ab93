"""Reading a token from a file, the same way in the broker and in the console tools."""

import json

_MOST_BYTES = 4096


def read_token_file(path: str) -> str:
    """The file's one line, however an editor or PowerShell saved it. Raises ValueError, saying what to do."""
    try:
        with open(path, "rb") as file:
            data = file.read(_MOST_BYTES + 1)
        token = data.decode(json.detect_encoding(data)).strip()
    except (OSError, UnicodeDecodeError) as error:
        raise ValueError(f"cannot read the token file {path}: {getattr(error, 'strerror', None) or error}") from None
    if not token or len(token) > 1000 or not token.isprintable():
        raise ValueError(f"the token file {path} must hold one line of up to 1000 characters that can be typed")
    return token
