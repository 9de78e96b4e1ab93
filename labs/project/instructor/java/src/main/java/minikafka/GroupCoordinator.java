package minikafka;

import static java.nio.charset.StandardCharsets.US_ASCII;

import java.io.IOException;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.Map;

/** Finds a consumer group by its name, and loads its offsets when it is first named. */
final class GroupCoordinator {
    private final Path directory;
    private final Map<String, ConsumerGroup> groups = new HashMap<>();

    GroupCoordinator(Path directory) throws IOException {
        this.directory = directory;
        DurableFiles.createDirectory(directory);
    }

    synchronized ConsumerGroup group(String name) throws IOException {
        ConsumerGroup group = groups.get(Names.check(name, ErrorCode.BAD_REQUEST));
        if (group == null) {
            // In hex, names that differ only in case stay apart on every file system.
            Path file = directory.resolve(HexFormat.of().formatHex(name.getBytes(US_ASCII)) + ".json");
            group = new ConsumerGroup(new CommittedOffsets(file));
            groups.put(name, group);
        }
        return group;
    }
}
