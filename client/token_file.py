"""Reading a token from a file, the same way in the broker and in the console tools."""

import codecs

_MOST_BYTES = 4096


def read_token_file(path: str) -> str:
    """The file's one line, however an editor or PowerShell saved it. Raises ValueError, saying what to do."""
    try:
        with open(path, "rb") as file:
            data = file.read(_MOST_BYTES + 1)
        token = data.decode("utf-16" if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig").strip()
    except (OSError, UnicodeDecodeError) as error:
        raise ValueError(f"cannot read the token file {path}: {getattr(error, 'strerror', None) or error}") from None
    if not token or len(token) > 1000 or not token.isprintable():
        raise ValueError(f"the token file {path} must hold one line of up to 1000 characters that can be typed")
    return token
