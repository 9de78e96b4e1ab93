"""`python3 -m broker` runs one broker, `python3 -m broker cluster` runs several, and `playground` simulates some.

`python3 -m broker migrate` copies the topics of a running one to Apache Kafka.
"""

import gc
import sys
import threading
import time

from broker.accounts import command_line as accounts
from broker.cli import launcher
from broker.cli.options import config_from, make_parser
from broker.cli.output import Output
from broker.cli.stop_request import StopRequest
from broker.runtime.heap import set_up_heap
from broker.runtime.tls import in_place_of_netcat, takes_plaintext
from broker.server import KafkaServer, StartError
from storage.events import EventKind


def main(arguments: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    if arguments[:1] == ["cluster"]:
        return launcher.main(arguments[1:])
    if arguments[:1] == ["accounts"]:
        return accounts.main(arguments[1:])
    if arguments[:1] == ["playground"]:
        from broker.playground import command_line  # here, so that a real broker never loads the simulators

        return command_line.main(arguments[1:])
    if arguments[:1] == ["migrate"]:
        from broker.migrate.command_line import main as migrate

        return migrate(arguments[1:])
    parser = make_parser()
    output = parser.output = Output("--json-events" in arguments)  # before parsing, so that its errors are events too
    options, unknown = parser.parse_known_args(arguments)
    if unknown:
        parser.error(
            "put `cluster` before the options" if "cluster" in unknown else f"unrecognized: {' '.join(unknown)}"
        )
    try:
        config = config_from(options)
    except ValueError as error:
        parser.error(str(error))
    output.start_logging()
    sys.setswitchinterval(0.001)  # so that a waking Raft thread gets its turn soon; see runtime/fair_lock.py
    gc.set_threshold(50_000)  # a burst of writes makes objects by the thousand, and none of them in a cycle
    set_up_heap()
    stop = StopRequest()
    if options.stop_with_stdin:
        threading.Thread(target=stop.make_at_end_of_input, daemon=True).start()
    try:
        return _run(KafkaServer(config), stop, output)
    except StartError as error:
        output.start_error(str(error))
        return 1


def _run(server: KafkaServer, stop: StopRequest, output: Output) -> int:
    """Serve until the process is asked to stop, or the broker halts. Returns the exit status."""
    try:
        server.start()
        while not stop.made:
            if server.wait_until_ready(timeout=0.2):
                output.ready(_welcome(server), server.address, server.dashboard_url)
                break
        while not stop.made and server.broker.failure is None:
            time.sleep(0.25)
    finally:
        server.stop()
    if server.broker.failure is not None:
        return 1
    server.broker.events.info(EventKind.BROKER, f"broker {server.config.node_id} has stopped")
    return 0


def _welcome(server: KafkaServer) -> str:
    """The launcher shows only the first line, and gives its own advice for the whole cluster."""
    config = server.config
    lines = [f"Mini-Kafka broker {config.node_id} is ready on {server.address}, with its data in {config.data_dir}"]
    if server.dashboard_url:
        lines.append(f"Dashboard: {server.dashboard_url}")
    first = "AUTH <token>" if config.token else "HELP"
    connect = f"nc {server.host} {server.port}"
    if config.tls_cert is not None and not takes_plaintext(config, server.host):
        connect = in_place_of_netcat(server.host, server.port)
    lines.append(f"In another terminal, run `{connect}` and type {first}. Ctrl-C here stops the broker.")
    if config.tls_cert is not None:
        plain = "is let in too" if config.allow_plaintext else "works only by a loopback address"
        lines.append(f"TLS is on, and plain netcat {plain}. docs/tls.md shows how each client connects.")
    return "\n".join(lines)


if __name__ == "__main__":
    sys.exit(main())
