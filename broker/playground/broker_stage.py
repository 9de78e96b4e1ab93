"""BrokerStage: a story about a cluster of brokers, with topics and a client."""

from broker.config import Timing
from broker.groups.assignors import TopicPartition
from broker.metadata.names import check_topic_name
from broker.playground.stage import Arguments, Stage
from broker.playground.story import StoryError
from broker.sim.check_records import show
from broker.sim.clients import send_batch, send_change
from broker.sim.node import Cluster, SimBroker
from broker.sim.tasks import Process, Task
from broker.sim.views import watch
from client.errors import MiniKafkaError, quoted
from raft.sim import Violation
from raft.viewer.recording import CLIENT
from storage.batch import NewBatch
from storage.record import Records

MAX_PARTITIONS = 8
_START_UP_SECONDS = 10.0
_CLIENT_TIMEOUT = 10.0


class BrokerStage(Stage):
    """Brokers with the usual timing. They have just started, and the last one is the controller.

    The client is no library: it sends each request once, so that the class sees every outcome. No cut parts it from
    a broker.
    """

    noun = "broker"

    def __init__(self, size: int) -> None:
        super().__init__()
        self.cluster = Cluster(self.world, size, Timing(), snapshot_every=1000, network=self.network)
        self._client = Process(self.world, self.network, CLIENT)
        self._values: set[tuple[TopicPartition, str]] = set()  # those produced so far
        nodes = {node: machine.raft for node, machine in self.cluster.machines.items()}
        self.attach(watch(self.cluster, "A cluster of brokers"), nodes)

    def open(self) -> None:
        """Start-up takes a hundred messages. They are shown only if it fails."""

        def all_serve() -> bool:
            return not self.network.held and all(machine.broker.ready for machine in self.cluster.machines.values())

        for machine in self.cluster.machines.values():
            machine.start()
        self.nodes[len(self.nodes)].fire_timer()
        self.pass_time(_START_UP_SECONDS, until=all_serve)
        if not all_serve():
            raise Violation("Progress", f"the brokers have not started after {_START_UP_SECONDS:g} s without a fault")
        self.recorder.start_over()

    def stop_node(self, node: int) -> None:
        self.cluster.machines[node].crash()

    def start_node(self, node: int) -> None:
        self.cluster.machines[node].start()

    def partitions(self) -> list[TopicPartition]:
        return [(topic.name, number) for topic, number, _ in self.cluster.metadata_checker.latest.partitions()]

    def on_show(self, given: Arguments) -> None:
        self.recorder.recording.shown_log = show(self._partition(given))

    def on_create(self, given: Arguments) -> None:
        """The request goes to the controller, or if there is none to any broker that is running."""
        topic, count = given["topic"], int(given.get("partitions", 1))
        try:
            check_topic_name(topic)
        except MiniKafkaError as error:
            raise StoryError(error.message) from None
        if len(self.partitions()) + count > MAX_PARTITIONS:
            raise StoryError(f"the playground has room for {MAX_PARTITIONS} partitions")
        running = [machine.broker for machine in self.cluster.machines.values() if not machine.broker.dead]
        if not running:
            raise StoryError("every broker is down; restart one first")
        broker = max(running, key=lambda each: (each.raft_status().ready, each.raft_status().term))
        options = {name: int(given[name]) for name in ("replicas", "min_isr") if name in given}
        request = {"topic": topic, "partitions": count, "options": options}
        self._ask(f"create {topic}", send_change(self._client, broker, "create_topic", request, _CLIENT_TIMEOUT))

    def on_produce(self, given: Arguments) -> None:
        """The request goes to the broker that `to=` names, or else to the leader in the latest metadata."""
        partition, value, acks = self._partition(given), given["text"], given["acks"].lower()
        if (partition, value) in self._values:  # the checker tells records apart by their values
            raise StoryError(f"{quoted(value)} has been produced already; give each record a value of its own")
        self._values.add((partition, value))
        broker = self.cluster.broker(self.node(given["node"]).node_id) if "node" in given else self._leader(partition)
        batch = NewBatch(Records([None], [value.encode()]))
        self._ask(f"produce {value}", send_batch(self._client, broker, partition, batch, acks, _CLIENT_TIMEOUT))

    def _ask(self, what: str, request: Task[int]) -> None:
        def wait_for_outcome() -> Task[None]:
            try:
                yield from request
                self.world.say(f"the client gets an OK for: {what}")
            except MiniKafkaError as error:
                self.world.say(f"the client gets {error.code} for: {what}")

        self._client.spawn(wait_for_outcome())

    def _partition(self, given: Arguments) -> TopicPartition:
        partition = (given["topic"], int(given.get("partition", 0)))
        if partition not in self.partitions():
            raise StoryError(
                f"there is no partition {quoted(show(partition))} yet; create its topic, and let time pass"
            )
        return partition

    def _leader(self, partition: TopicPartition) -> SimBroker:
        topic, number = partition
        leader = self.cluster.metadata_checker.latest.topics[topic].partitions[number].leader
        if leader is None:
            raise StoryError(f"{show(partition)} has no leader now; let time pass, or name a broker with to=")
        return self.cluster.broker(leader)
