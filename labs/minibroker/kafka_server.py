"""The listening socket, and a thread for each client: read a line, answer it, read the next.

TCP carries bytes, not messages. One request may arrive in ten pieces, and ten requests in one, so the only thing that
marks a request's end is its newline. A client may send many before it reads any reply, which is called *pipelining*.
One thread answers them one by one, so the replies keep their order.

A thread that waits, for a slow client or in a long poll, holds up nobody else.
"""

import contextlib
import re
import socketserver
import sys

from errors import Fields, KafkaError
from kafka_apis import KafkaApis
from kafka_command import MAX_REQUEST_BYTES, KafkaCommand, parse
from kafka_record import to_json

_HTTP_REQUEST = re.compile(rb"[A-Z]+ /\S* HTTP/1\.[01]\r\n")


class KafkaServer(socketserver.ThreadingTCPServer):
    """Accepts connections, and gives each a thread that runs a ClientHandler."""

    daemon_threads = True  # an idle client must not keep the process from ending
    request_queue_size = 128  # with the default of 5, a burst of new clients waits for seconds
    # A restarted broker needs its port back at once. On Windows that is so anyway, and this would let two share it.
    allow_reuse_address = sys.platform != "win32"

    def __init__(self, port: int, apis: KafkaApis) -> None:
        super().__init__(("127.0.0.1", port), ClientHandler)
        self.apis = apis


class ClientHandler(socketserver.StreamRequestHandler):
    """Serves one connection, until the client closes it or sends QUIT."""

    server: KafkaServer
    disable_nagle_algorithm = True  # send each reply now, rather than wait for more to go with it

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # clients vanish, and that is no fault of the broker
            while line := self.rfile.readline(MAX_REQUEST_BYTES):
                if _HTTP_REQUEST.fullmatch(line):
                    return  # or any web page could post commands here, as the lines of a request's body
                try:
                    request = self.decode(line)
                    if request and not request.startswith("#"):
                        command, arguments = parse(request)
                        self.wfile.write(format_reply(self.server.apis.handle(command, arguments)).encode())
                        if command is KafkaCommand.QUIT:
                            return
                except KafkaError as error:
                    self.wfile.write(f"ERR {error.code} {to_json(error.fields)}\n".encode())

    def decode(self, line: bytes) -> str:
        if not line.endswith(b"\n"):
            if len(line) < MAX_REQUEST_BYTES:
                # The client died in mid-line. "PRODUCE bank 0 pay 10" may be the start of "... pay 1000".
                raise KafkaError("BAD_REQUEST", "the last line has no newline, so it was not run")
            while line and not line.endswith(b"\n"):  # the rest of this line must not pass for the next request
                line = self.rfile.readline(MAX_REQUEST_BYTES)
            raise KafkaError("TOO_LARGE", f"a request is at most {MAX_REQUEST_BYTES} bytes")
        try:
            return line.decode().removesuffix("\n").removesuffix("\r").lstrip(" \t")
        except UnicodeDecodeError:
            raise KafkaError("BAD_REQUEST", "the line is not UTF-8") from None


def format_reply(fields: Fields) -> str:
    """If lines follow, the first says how many. That is how a client knows where the reply ends."""
    lines = fields.get("lines", [])
    counted = fields | {"lines": len(lines)} if "lines" in fields else fields
    return "".join(f"{line}\n" for line in [f"OK {to_json(counted)}", *lines])
