package minikafka;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;

/** A named row of partitions. Its settings file is written last, so a crash cannot leave half a topic. */
final class Topic {
    private static final String CONFIG_FILE = "topic.json";

    private final String name;
    private final List<PartitionLog> partitions = new ArrayList<>();

    private Topic(Path directory, TopicConfig config) throws IOException {
        name = directory.getFileName().toString();
        for (int number = 0; number < config.partitions(); number++) {
            partitions.add(new PartitionLog(partitionDirectory(directory, number), config));
        }
    }

    static Topic create(Path directory, TopicConfig config) throws IOException {
        DurableFiles.createDirectory(directory);
        for (int number = 0; number < config.partitions(); number++) {
            Files.createDirectories(partitionDirectory(directory, number));
        }
        DurableFiles.syncDirectory(directory);
        Topic topic = new Topic(directory, config);
        config.save(directory.resolve(CONFIG_FILE));
        return topic;
    }

    static boolean existsIn(Path directory) {
        return Files.isRegularFile(directory.resolve(CONFIG_FILE));
    }

    static Topic load(Path directory) throws IOException {
        return new Topic(directory, TopicConfig.load(directory.resolve(CONFIG_FILE)));
    }

    String name() {
        return name;
    }

    int partitionCount() {
        return partitions.size();
    }

    PartitionLog partition(long number) {
        return partitions.get(locate(number).partition());
    }

    /** Names one of the partitions, and refuses a number that is none. */
    TopicPartition locate(long number) {
        if (number >= partitions.size()) {
            throw new KafkaException(ErrorCode.UNKNOWN_PARTITION, name + " has no partition " + number);
        }
        return new TopicPartition(name, (int) number);
    }

    private static Path partitionDirectory(Path directory, int number) {
        return directory.resolve("partition-" + number);
    }
}
