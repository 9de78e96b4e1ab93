package minikafka;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;

/** One group's offsets, in a file that each commit replaces. It is guarded by the lock of its group. */
final class CommittedOffsets {
    private final Path file;
    private ObjectNode offsets = Json.object();

    CommittedOffsets(Path file) throws IOException {
        this.file = file;
        if (Files.exists(file)) {
            if (!(Json.parse(Files.readAllBytes(file)) instanceof ObjectNode stored)) {
                throw new IOException(file + " does not hold a JSON object");
            }
            offsets = stored;
        }
    }

    /** Returns null if nothing has been committed. */
    Long get(TopicPartition partition) {
        JsonNode offset = offsets.get(partition.toString());
        return offset == null ? null : offset.asLong();
    }

    void put(TopicPartition partition, long nextOffset) throws IOException {
        ObjectNode changed = offsets.deepCopy().put(partition.toString(), nextOffset);
        DurableFiles.replace(file, Json.bytes(changed));
        offsets = changed;
    }
}
