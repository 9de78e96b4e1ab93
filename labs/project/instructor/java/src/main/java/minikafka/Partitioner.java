package minikafka;

import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ThreadLocalRandom;

/** Chooses partitions for one client's records: by the key's hash, or in turns if there is no key. */
final class Partitioner {
    private final Map<String, Integer> lastTurn = new HashMap<>();

    int choose(Topic topic, String key) {
        int count = topic.partitionCount();
        if (key != null) {
            return (int) (Math.abs((long) key.hashCode()) % count);
        }
        // A random first turn spreads the records of clients that send only one.
        return lastTurn.compute(
                topic.name(),
                (name, last) -> last == null ? ThreadLocalRandom.current().nextInt(count) : (last + 1) % count);
    }
}
