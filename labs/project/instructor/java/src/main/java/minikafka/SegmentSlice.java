package minikafka;

import java.io.IOException;
import java.nio.channels.Channels;
import java.nio.channels.FileChannel;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;

/** A range of offsets in a segment file. Stored bytes never change, so it can be read without a lock. */
record SegmentSlice(Path file, OffsetIndex.Entry entry, long fromOffset, long toOffset) {
    private static final long ENOUGH_BYTES = 4 << 20;

    /** Reads at least one record, and stops early once it has several MiB. */
    List<KafkaRecord> read() throws IOException {
        List<KafkaRecord> records = new ArrayList<>();
        try (FileChannel channel = FileChannel.open(file)) {
            LineReader lines = new LineReader(Channels.newInputStream(channel.position(entry.position())));
            long bytes = 0;
            for (long offset = entry.offset(); offset < toOffset && bytes < ENOUGH_BYTES; offset++) {
                LineReader.Line line = lines.next();
                if (line == null || !line.terminated()) {
                    throw new CorruptLogException(file + " ends before offset " + offset);
                }
                if (offset >= fromOffset) {
                    records.add(LogLine.decode(line.bytes(), offset, file.toString()).record());
                    bytes += line.bytes().length;
                }
            }
        }
        return records;
    }
}
