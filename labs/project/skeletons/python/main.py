"""Your broker. It serves one client at a time, and takes every line for a PING. That passes stage 1, and no other."""

import argparse
import json
import socketserver
from pathlib import Path


def answer(request: bytes) -> str:
    return "OK " + json.dumps({})


class ClientHandler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self) -> None:
        for line in self.rfile:
            self.wfile.write(answer(line).encode() + b"\n")


class KafkaServer(socketserver.TCPServer):
    allow_reuse_address = True
    request_queue_size = 128


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, default=9092)
    parser.add_argument("--data-dir", type=Path, default=Path("data"))
    parser.add_argument("--node-id", type=int, default=1, help="from stage 19 on")
    parser.add_argument("--peers", help="from stage 19 on")
    options = parser.parse_args()

    print(f"port {options.port}, data in {options.data_dir}")
    with KafkaServer(("127.0.0.1", options.port), ClientHandler) as server:
        server.serve_forever()


if __name__ == "__main__":
    main()
