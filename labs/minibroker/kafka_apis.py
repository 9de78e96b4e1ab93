"""From a command to the method that carries it out.

That method has the command's name, and its parameters are the command's arguments. It returns the fields of the reply,
or raises KafkaError. So `DELETE_TOPIC orders` is the call `delete_topic(topic="orders")`.

The commands for topics and records are in KafkaBroker, those for groups in GroupCoordinator, and the few others here.
"""

import disk
from errors import Fields, KafkaError
from group_coordinator import GroupCoordinator
from kafka_broker import KafkaBroker
from kafka_command import KafkaCommand


class KafkaApis:
    """Carries out the commands of all connections, one at a time."""

    def __init__(self, broker: KafkaBroker, port: int) -> None:
        self.broker = broker
        self.coordinator = GroupCoordinator(broker)
        self.port = port

    def handle(self, command: KafkaCommand, arguments: Fields) -> Fields:
        """The broker's lock is taken here, so that no method has to. Each checks first and writes after, so that a
        refusal leaves no trace."""
        name = command.name.lower()
        arguments.pop("local", None)  # it asks for this broker's own copy, which is the one that is read here anyway
        for part in (self, self.broker, self.coordinator):
            if hasattr(part, name):
                with self.broker.lock:
                    try:
                        return dict(getattr(part, name)(**arguments))
                    except OSError:
                        disk.halt()
        raise KafkaError("BAD_REQUEST", f"{command.name} is for a cluster, and this broker was started without --peers")

    def ping(self) -> Fields:
        return {}

    def quit(self) -> Fields:
        return {}

    def help(self, command: str | None = None) -> Fields:
        commands = [KafkaCommand.named(command)] if command else list(KafkaCommand)
        return {"lines": [each.value for each in commands]}

    def describe_cluster(self) -> Fields:
        """Clients ask this first, to learn where the brokers are."""
        node_id = self.broker.node_id
        return {"controller": node_id, "brokers": [{"node_id": node_id, "host": "127.0.0.1", "port": self.port}]}
