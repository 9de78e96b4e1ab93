"""Both ends of a follower's fetch. One long poll to each peer carries every partition that the peer leads."""

import logging
import threading
import time

from broker.cluster.peers import Peers
from broker.config import REQUEST_SECONDS, BrokerConfig
from broker.metadata.model import Fields
from broker.replication.partition import FollowerPosition, LeaderAnswer, Partition
from broker.replication.replica_manager import ReplicaManager
from broker.runtime.threads import after
from client.commands import KafkaCommand
from client.errors import MiniKafkaError
from client.protocol.messages import Reply
from storage import CorruptLogError, OffsetOutOfRangeError, StorageError
from storage.segment import CpuLock

log = logging.getLogger("broker")

_MAX_BYTES = 4 << 20
_SHORT_POLL = 0.025  # while the two brokers' metadata differ, since one is about to want another set of partitions


class ReplicaFetcher:
    """Copies from one peer."""

    def __init__(
        self,
        leader: int,
        config: BrokerConfig,
        replicas: ReplicaManager,
        peers: Peers,
        gate: CpuLock,
        stopping: threading.Event,
    ) -> None:
        self._leader, self._timing, self._replicas, self._peers = leader, config.timing, replicas, peers
        self._gate, self._stopping = gate, stopping
        self._round = 0
        self._resting: dict[Partition, float] = {}  # after a failed write, until when

    def fetch_once(self) -> None:
        layout = self._replicas.layout_index
        asked = self._positions()
        if not asked:
            self._replicas.wait_for_layout(layout + 1, after(self._timing.follower_poll))
            return
        partitions = [[replica.topic.topic_id, replica.number, *position] for replica, position in asked]
        body = {"layout": layout, "wait": self._timing.follower_poll, "partitions": partitions}
        deadline = after(self._timing.follower_poll + REQUEST_SECONDS)  # a slow follower must still get somewhere
        try:
            reply = self._peers.call(self._leader, KafkaCommand.PEER_FETCH, {"body": body}, deadline)
        except (OSError, MiniKafkaError):
            self._stopping.wait(self._timing.heartbeat)
            return
        start = 0
        for fields in reply.fields["answers"]:
            data, start = reply.blob[start : start + fields["size"]], start + fields["size"]
            replica, position = asked[int(fields["place"])]
            self._follow(replica, position, fields, data)

    def _positions(self) -> list[tuple[Partition, FollowerPosition]]:
        now = time.monotonic()
        self._resting = {replica: until for replica, until in self._resting.items() if until > now - 60}
        awake = [replica for replica in self._replicas.all() if self._resting.get(replica, 0) <= now]
        asked = [(replica, position) for replica in awake if (position := replica.position(self._leader))]
        self._round += 1  # the byte limit is spent in order, so take turns at being first
        first = self._round % max(1, len(asked))
        return asked[first:] + asked[:first]

    def _follow(self, replica: Partition, position: FollowerPosition, fields: Fields, data: bytes) -> None:
        answer = LeaderAnswer(fields["high_watermark"], restart_at=fields.get("restart_at"))
        if "diverging" in fields:
            answer.diverging = (fields["diverging"][0], fields["diverging"][1])
        try:
            if data and replica.log is not None:
                with self._gate:
                    parsed = replica.log.config.batch_type.parse(data, at_end=True)
                if parsed.consumed < len(data):
                    raise StorageError(f"broker {self._leader} sent batches that fail their checks")
                answer.batches = [batch for _, batch in parsed.batches]
            replica.follow(position, answer)
        except CorruptLogError as problem:  # met while cutting back
            replica.note_problem(problem)
        except StorageError as error:
            if replica not in self._resting:
                log.error("%s: cannot follow: %s", replica.name, error)
            self._resting[replica] = after(1.0)


def answer_fetch(replicas: ReplicaManager, follower: int, body: Fields) -> Reply:
    """The leader's side. A partition that this broker does not lead in the follower's epoch gets no answer."""
    answers: dict[int, LeaderAnswer] = {}
    readable: list[tuple[int, Partition, FollowerPosition]] = []
    layout, now = replicas.layout_index, time.monotonic()
    for place, (topic_id, number, *numbers) in enumerate(body["partitions"]):
        replica, position = replicas.get(topic_id, number), FollowerPosition(*numbers)
        if replica is not None and replica.leads_in(position.epoch):
            if (correction := replica.note_fetch(follower, position, now)) is not None:
                answers[place] = correction
            else:
                readable.append((place, replica, position))
    behind = {replica for _, replica, at in readable if replica.has_more_for(at)}
    answers |= _read(readable) if behind or answers else {}
    if not any(answer.batches or answer.diverging or answer.restart_at is not None for answer in answers.values()):
        poll = threading.Event()
        with replicas.watching(poll, [replica for _, replica, _ in readable], as_follower=True):
            # Only a write since our read ends the wait. A log that cannot be read would have the follower spinning.
            if not any(replica not in behind and replica.has_more_for(at) for _, replica, at in readable):
                poll.wait(body["wait"] if layout == body["layout"] == replicas.layout_index else _SHORT_POLL)
        answers = _read(readable)
    return _reply(answers)


def _read(readable: list[tuple[int, Partition, FollowerPosition]]) -> dict[int, LeaderAnswer]:
    answers, budget = {}, _MAX_BYTES
    for place, replica, position in readable:
        if not replica.has_more_for(position) and replica.high_watermark == position.high_watermark:
            continue
        try:
            answer = replica.read_for_follower(position, budget)
        except CorruptLogError as problem:
            replica.note_problem(problem)
        except (StorageError, OffsetOutOfRangeError):
            pass  # closed or cleaned as we read; the next fetch will find out which
        else:
            if answer is not None:
                answers[place] = answer
                budget -= sum(len(batch.data) for batch in answer.batches)
    return answers


def _reply(answers: dict[int, LeaderAnswer]) -> Reply:
    """The batches go out as they lie on disk, one partition's after another's."""
    listed = []
    for place, answer in answers.items():
        size = sum(len(batch.data) for batch in answer.batches)
        fields = {"diverging": answer.diverging, "restart_at": answer.restart_at}
        fields = {name: value for name, value in fields.items() if value is not None}
        listed.append({"place": place, "high_watermark": answer.high_watermark, "size": size, **fields})
    return Reply(
        {"answers": listed}, blob=b"".join(batch.data for answer in answers.values() for batch in answer.batches)
    )
