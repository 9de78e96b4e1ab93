"""The text protocol and the binary framing: bytes to requests and replies, and back. Nothing here sees a socket."""
