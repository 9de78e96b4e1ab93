package minikafka;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;

/** A topic's settings, and the small file that keeps them. */
record TopicConfig(int partitions, long segmentBytes, long indexInterval) {
    static final int MAX_PARTITIONS = 1000;
    static final long MIN_SEGMENT_BYTES = 1024;
    static final long MAX_SEGMENT_BYTES = 1_000_000_000;
    static final long DEFAULT_SEGMENT_BYTES = 100_000_000;
    static final long DEFAULT_INDEX_INTERVAL = 100;

    static TopicConfig load(Path file) throws IOException {
        JsonNode node = Json.parse(Files.readAllBytes(file));
        return new TopicConfig(
                node.required("partitions").asInt(),
                node.required("segment_bytes").asLong(),
                node.required("index_interval").asLong());
    }

    void save(Path file) throws IOException {
        JsonNode node = Json.object()
                .put("partitions", partitions)
                .put("segment_bytes", segmentBytes)
                .put("index_interval", indexInterval);
        DurableFiles.replace(file, Json.bytes(node));
    }
}
