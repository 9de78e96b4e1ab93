package minikafka;

import java.util.List;
import java.util.concurrent.TimeUnit;

/** A consumer as of its last heartbeat: what it reads, when it was heard, and what it was told that it holds. */
record GroupMember(Topic topic, long sessionMs, long heardAtNanos, List<Integer> held) {
    boolean isOverdue(long nowNanos) {
        return nowNanos - heardAtNanos >= TimeUnit.MILLISECONDS.toNanos(sessionMs);
    }

    boolean holds(TopicPartition partition) {
        return topic.name().equals(partition.topic()) && held.contains(partition.partition());
    }
}
