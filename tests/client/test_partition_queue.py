"""The producer's retry rules against a model of a log, with no threads or sockets."""

import random
from collections import deque

from client.errors import MiniKafkaError
from client.producer.partition_queue import PartitionQueue, ProducerBatch


class ModelLog:
    def __init__(self):
        self.batches = []
        self.recent = {}

    def append(self, producer, batch):
        recent = self.recent.setdefault(producer, deque(maxlen=5))
        for sequence, offset in recent:
            if sequence == batch.sequence:
                return offset
        if batch.sequence != (recent[-1][0] + 1 if recent else 0):
            return MiniKafkaError("OUT_OF_ORDER_SEQUENCE", "")
        recent.append((batch.sequence, len(self.batches)))
        self.batches.append(batch)
        return len(self.batches) - 1


def run(rng, fatal):
    log, queue, wire = ModelLog(), PartitionQueue("t", 0, "id", lambda batch: None), deque()
    batches = [ProducerBatch(queue, 0.0, -1) for _ in range(30)]
    for batch in batches:
        batch.count = 1
    queue.batches.extend(batches)
    while queue.batches:
        dice = rng.random()
        if dice < 0.5 and (batch := queue.next_to_send()):
            queue.mark_sent(batch)
            errors = ["NOT_LEADER", "OUTCOME_UNKNOWN", *(["STORAGE_ERROR"] if fatal else [])]
            answer = (
                MiniKafkaError(rng.choice(errors), "") if rng.random() < 0.1 else log.append(queue.producer_id, batch)
            )
            wire.append((batch, MiniKafkaError("OUTCOME_UNKNOWN", "") if rng.random() < 0.1 else answer))
        elif dice < 0.9 and wire:
            batch, answer = wire.popleft()
            (queue.acknowledged if isinstance(answer, int) else queue.rejected)(batch, answer)
        elif dice > 0.97:
            wire.clear()
            queue.disconnected(MiniKafkaError("CONNECTION_FAILED", ""))
        elif queue.error and not queue.in_flight:
            if fatal and rng.random() < 0.1:
                log.recent = {
                    producer: recent for producer, recent in log.recent.items() if recent and not recent[0][0]
                }
            queue.resume("id", "all")
            if fatal and queue.batches and rng.random() < 0.1:
                queue.fail_oldest(MiniKafkaError("TIMEOUT", ""))
    return batches, log.batches


def test_through_lost_answers_and_errors_every_batch_is_stored_once_and_in_order():
    for seed in range(100):
        batches, stored = run(random.Random(seed), fatal=False)
        assert stored == batches and [batch.offset for batch in batches] == list(range(30)), seed


def test_after_giving_up_nothing_is_doubled_and_each_outcome_is_true():
    codes = set()
    for seed in range(300):
        batches, stored = run(random.Random(seed), fatal=True)
        assert stored == [batch for batch in batches if batch in stored], seed
        for batch in batches:
            if batch.error is None:
                assert stored[batch.offset] is batch, seed
            else:
                assert batch.error.code in ("TIMEOUT", "OUTCOME_UNKNOWN") or batch not in stored, seed
                codes.add(batch.error.code)
    assert codes == {"TIMEOUT", "OUTCOME_UNKNOWN", "STORAGE_ERROR"}
