"""`python3 -m broker` runs one broker, and `python3 -m broker cluster` runs several."""

import contextlib
import gc
import logging
import os
import sys
import threading

from broker.cli import launcher
from broker.cli.options import config_from, make_parser
from broker.cli.stop_request import StopRequest
from broker.server import KafkaServer, StartError


def main(arguments: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    if arguments[:1] == ["cluster"]:
        return launcher.main(arguments[1:])
    parser = make_parser()
    options, unknown = parser.parse_known_args(arguments)
    if unknown:
        parser.error(
            "put `cluster` before the options" if "cluster" in unknown else f"unrecognized: {' '.join(unknown)}"
        )
    try:
        config = config_from(options)
    except ValueError as error:
        parser.error(str(error))
    logging.basicConfig(level=logging.INFO, format="%(asctime)s.%(msecs)03d %(message)s", datefmt="%H:%M:%S")
    logging.raiseExceptions = False  # a closed pipe or a full disk under the log is no reason for a traceback
    sys.setswitchinterval(0.001)  # so that a waking Raft thread gets its turn soon; see gate.py
    gc.set_threshold(50_000)  # a burst of writes makes objects by the thousand, and none of them in a cycle
    stop = StopRequest()
    if options.stop_with_stdin:
        threading.Thread(target=_stop_at_end_of_input, args=(stop,), daemon=True).start()
    try:
        return _run(KafkaServer(config), stop)
    except StartError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


def _run(server: KafkaServer, stop: StopRequest) -> int:
    try:
        server.start()
        while not stop.made and not server.wait_until_ready(timeout=0.2):
            pass
        if not stop.made:
            with contextlib.suppress(OSError):
                print(_welcome(server), flush=True)
        stop.wait(or_until=lambda: server.broker.failure)
    finally:
        server.stop()
    if server.broker.failure is not None:
        return 1
    logging.getLogger("broker").info("broker %d has stopped", server.config.node_id)
    return 0


def _welcome(server: KafkaServer) -> str:
    config = server.config
    lines = [f"Mini-Kafka broker {config.node_id} is ready on {server.address}, with its data in {config.data_dir}"]
    if server.dashboard_url:
        lines.append(f"Dashboard: {server.dashboard_url}")
    first = "AUTH <token>" if server.config.token else "HELP"
    lines.append(
        f"In another terminal, run `nc {server.host} {server.port}` and type {first}. Ctrl-C here stops the broker."
    )
    return "\n".join(lines)


def _stop_at_end_of_input(stop: StopRequest) -> None:
    with contextlib.suppress(OSError):
        while os.read(0, 4096):  # not sys.stdin, whose lock would be held when the interpreter exits
            pass
    stop.made = True


if __name__ == "__main__":
    sys.exit(main())
