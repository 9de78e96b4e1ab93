package minikafka;

import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Locale;

/** One file of a partition's log, and its index. It is guarded by the lock of its {@link PartitionLog}. */
final class LogSegment {
    static final String NAME_REGEX = "[0-9]{10}\\.log";

    private final Path file;
    private final Path indexFile;
    private final long baseOffset;
    private final OffsetIndex index;
    private long endOffset;
    /** The bytes of all whole batches. */
    private long size;

    /** Stands for a file that exists. The segment counts as empty until {@link #scan} has read it. */
    LogSegment(Path file, long indexInterval) {
        String digits = file.getFileName().toString().replace(".log", "");
        this.file = file;
        this.indexFile = file.resolveSibling(digits + ".index");
        this.baseOffset = Long.parseLong(digits);
        this.index = new OffsetIndex(baseOffset, indexInterval);
        this.endOffset = baseOffset;
    }

    static LogSegment create(Path directory, long baseOffset, long indexInterval) throws IOException {
        Path file = directory.resolve(String.format(Locale.ROOT, "%010d.log", baseOffset));
        DurableFiles.createFile(file);
        return new LogSegment(file, indexInterval);
    }

    long baseOffset() {
        return baseOffset;
    }

    long endOffset() {
        return endOffset;
    }

    long size() {
        return size;
    }

    /** Checks every whole line, and enters every whole batch in the index and in the producers' table. */
    void scan(ProducerTable producers) throws IOException {
        try (InputStream input = Files.newInputStream(file)) {
            LineReader lines = new LineReader(input);
            LogLine first = null;
            int count = 0;
            long bytes = 0;
            for (LineReader.Line line = lines.next(); line != null && line.terminated(); line = lines.next()) {
                LogLine decoded = LogLine.decode(line.bytes(), endOffset + count, file.toString());
                if (count == 0) {
                    first = decoded;
                }
                count++;
                bytes += line.bytes().length + 1;
                if (count > first.follow()) {
                    producers.noteBatch(first.stamp(), count, endOffset);
                    noteBatch(count, bytes);
                    count = 0;
                    bytes = 0;
                }
            }
        }
    }

    /** Says whether the file has bytes behind its last whole batch. */
    boolean hasTornTail() throws IOException {
        return Files.size(file) > size;
    }

    /** Cuts the file to its whole batches, and syncs them: a crash may have come between a write and its sync. */
    void cutTornTail() throws IOException {
        DurableFiles.truncate(file, size);
    }

    void append(byte[] batch, int count) throws IOException {
        DurableFiles.writeAt(file, size, batch);
        noteBatch(count, batch.length);
    }

    /** Writes the index file, unless it is right already. It needs no sync, since every start derives it again. */
    void saveIndex() throws IOException {
        byte[] content = index.toBytes();
        if (!Files.exists(indexFile) || !Arrays.equals(content, Files.readAllBytes(indexFile))) {
            Files.write(indexFile, content);
        }
    }

    /** Plans a read from an offset that this segment has. */
    SegmentSlice slice(long offset, int maxRecords) {
        return new SegmentSlice(file, index.floor(offset), offset, Math.min(endOffset, offset + maxRecords));
    }

    private void noteBatch(int count, long bytes) {
        index.noteBatch(endOffset, size);
        endOffset += count;
        size += bytes;
    }
}
