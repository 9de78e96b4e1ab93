package minikafka;

import java.io.IOException;
import java.nio.file.Path;
import java.security.SecureRandom;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentSkipListMap;

/** All that the clients share: the topics, the groups, and the source of producer ids. */
final class KafkaBroker {
    static final int ID = 1;

    /** No topic can have this name. */
    private static final String GROUPS_DIRECTORY = "@groups";
    /** Ids below this are exact even for a client that reads JSON numbers as doubles. */
    private static final long PRODUCER_ID_BOUND = 1L << 53;

    private final Path dataDirectory;
    private final Map<String, Topic> topics = new ConcurrentSkipListMap<>();
    private final GroupCoordinator groups;
    private final SecureRandom random = new SecureRandom();

    /** Recovers whatever the data directory holds. */
    KafkaBroker(Path dataDirectory) throws IOException {
        this.dataDirectory = dataDirectory;
        for (Path directory : DurableFiles.list(dataDirectory, Names.REGEX)) {
            if (Topic.existsIn(directory)) {
                Topic topic = Topic.load(directory);
                topics.put(topic.name(), topic);
            }
        }
        groups = new GroupCoordinator(dataDirectory.resolve(GROUPS_DIRECTORY));
    }

    synchronized void createTopic(String name, TopicConfig config) throws IOException {
        Names.check(name, ErrorCode.INVALID_TOPIC);
        if (topics.keySet().stream().anyMatch(name::equalsIgnoreCase)) {
            throw new KafkaException(ErrorCode.TOPIC_EXISTS, "the name " + name + " is taken");
        }
        topics.put(name, Topic.create(dataDirectory.resolve(name), config));
    }

    List<String> topicNames() {
        return List.copyOf(topics.keySet());
    }

    Topic topic(String name) {
        Topic topic = topics.get(name);
        if (topic == null) {
            throw new KafkaException(ErrorCode.UNKNOWN_TOPIC, "there is no topic " + name);
        }
        return topic;
    }

    GroupCoordinator groups() {
        return groups;
    }

    long newProducerId() {
        return random.nextLong(PRODUCER_ID_BOUND);
    }
}
