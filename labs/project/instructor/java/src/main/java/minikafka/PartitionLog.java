package minikafka;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.nio.file.Path;
import java.util.List;
import java.util.NavigableMap;
import java.util.OptionalLong;
import java.util.TreeMap;
import java.util.concurrent.TimeUnit;

/** One partition: a chain of segments, of which the last grows. A record is synced before anyone can see it. */
final class PartitionLog {
    private final Path directory;
    private final TopicConfig config;
    private final NavigableMap<Long, LogSegment> segments = new TreeMap<>();
    private final ProducerTable producers = new ProducerTable();
    /** After a failed write the files' state is unknown, so nothing is appended until a restart has recovered them. */
    private IOException writeFailure;

    /** Recovers the log in a directory, or begins one there. Throws {@link CorruptLogException} if it is damaged. */
    PartitionLog(Path directory, TopicConfig config) throws IOException {
        this.directory = directory;
        this.config = config;
        for (Path file : DurableFiles.list(directory, LogSegment.NAME_REGEX)) {
            recover(file);
        }
        if (segments.isEmpty()) {
            startSegment(0);
        } else {
            active().cutTornTail();
            DurableFiles.syncDirectory(directory);
        }
    }

    synchronized long startOffset() {
        return segments.firstKey();
    }

    synchronized long endOffset() {
        return active().endOffset();
    }

    /** Stores a batch, unless it is a repeat, and returns its first offset. The stamp may be null. */
    synchronized long append(List<Message> messages, ProducerStamp stamp) throws IOException {
        if (writeFailure != null) {
            throw new IOException("an earlier write to this partition failed", writeFailure);
        }
        if (stamp != null) {
            OptionalLong original = producers.check(stamp, messages.size());
            if (original.isPresent()) {
                return original.getAsLong();
            }
        }
        long offset = endOffset();
        byte[] batch = encode(messages, stamp, offset);
        try {
            if (active().size() > 0 && active().size() + batch.length > config.segmentBytes()) {
                active().saveIndex();
                startSegment(offset);
            }
            active().append(batch, messages.size());
        } catch (IOException error) {
            writeFailure = error;
            throw error;
        }
        producers.noteBatch(stamp, messages.size(), offset);
        notifyAll();
        return offset;
    }

    /** Reads from an offset on. At the end of the log, it first waits so long for a record. */
    FetchResult fetch(long offset, int maxRecords, long waitMs) throws IOException, InterruptedException {
        SegmentSlice slice;
        long end;
        synchronized (this) {
            checkRange(offset);
            awaitRecord(offset, waitMs);
            end = endOffset();
            if (offset == end) {
                return new FetchResult(List.of(), end, end);
            }
            slice = segments.floorEntry(offset).getValue().slice(offset, maxRecords);
        }
        List<KafkaRecord> records = slice.read();
        return new FetchResult(records, offset + records.size(), end);
    }

    private void checkRange(long offset) {
        if (offset < startOffset() || offset > endOffset()) {
            throw new KafkaException(ErrorCode.OFFSET_OUT_OF_RANGE, "offset " + offset + " is outside the log")
                    .with("log_start", startOffset())
                    .with("high_watermark", endOffset());
        }
    }

    private void awaitRecord(long offset, long waitMs) throws InterruptedException {
        long remaining = TimeUnit.MILLISECONDS.toNanos(waitMs);
        long deadline = System.nanoTime() + remaining;
        while (offset == endOffset() && remaining > 0) {
            TimeUnit.NANOSECONDS.timedWait(this, remaining);
            remaining = deadline - System.nanoTime();
        }
    }

    /** Adds a file to the chain. That closes the segment before it, which must be whole, and end where it begins. */
    private void recover(Path file) throws IOException {
        LogSegment segment = new LogSegment(file, config.indexInterval());
        if (!segments.isEmpty()) {
            LogSegment previous = active();
            if (previous.hasTornTail() || previous.endOffset() != segment.baseOffset()) {
                throw new CorruptLogException(file + " does not begin where the segment before it ends");
            }
            previous.saveIndex();
        }
        segment.scan(producers);
        segments.put(segment.baseOffset(), segment);
    }

    private void startSegment(long baseOffset) throws IOException {
        segments.put(baseOffset, LogSegment.create(directory, baseOffset, config.indexInterval()));
    }

    private LogSegment active() {
        return segments.lastEntry().getValue();
    }

    private static byte[] encode(List<Message> messages, ProducerStamp stamp, long firstOffset) {
        ByteArrayOutputStream output = new ByteArrayOutputStream();
        long now = System.currentTimeMillis();
        for (int i = 0; i < messages.size(); i++) {
            Message message = messages.get(i);
            KafkaRecord record = new KafkaRecord(firstOffset + i, now, message.key(), message.value());
            LogLine line = i == 0 ? new LogLine(record, messages.size() - 1, stamp) : new LogLine(record, 0, null);
            line.writeTo(output);
        }
        return output.toByteArray();
    }
}
