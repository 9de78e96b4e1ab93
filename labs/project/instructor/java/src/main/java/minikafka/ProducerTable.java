package minikafka;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.HashMap;
import java.util.Map;
import java.util.OptionalLong;

/** Each producer's last few batches in one partition, by which a retry is recognised. Guarded by the log's lock. */
final class ProducerTable {
    private record Batch(long sequence, int count, long offset) {}

    private static final int REMEMBERED_BATCHES = 5;

    private final Map<Long, Deque<Batch>> recent = new HashMap<>();

    /** Returns the offset of the batch that this one repeats, or nothing if it is the next. Refuses any other. */
    OptionalLong check(ProducerStamp stamp, int count) {
        long expected = 0;
        for (Batch batch : recent.getOrDefault(stamp.producer(), new ArrayDeque<>())) {
            if (batch.sequence() == stamp.sequence() && batch.count() == count) {
                return OptionalLong.of(batch.offset());
            }
            expected = batch.sequence() + batch.count();
        }
        if (stamp.sequence() != expected) {
            throw new KafkaException(ErrorCode.OUT_OF_ORDER_SEQUENCE, "the next sequence is " + expected);
        }
        return OptionalLong.empty();
    }

    /** Remembers a stored batch, unless its stamp is null. */
    void noteBatch(ProducerStamp stamp, int count, long offset) {
        if (stamp == null) {
            return;
        }
        Deque<Batch> batches = recent.computeIfAbsent(stamp.producer(), producer -> new ArrayDeque<>());
        batches.addLast(new Batch(stamp.sequence(), count, offset));
        if (batches.size() > REMEMBERED_BATCHES) {
            batches.removeFirst();
        }
    }
}
