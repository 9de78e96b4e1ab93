package minikafka;

import java.nio.ByteBuffer;
import java.util.NavigableMap;
import java.util.TreeMap;

/** A segment's sparse index: the byte position of a batch, now and then. */
final class OffsetIndex {
    /** Where in the segment the line of an offset starts. */
    record Entry(long offset, long position) {}

    private static final int ENTRY_BYTES = 8;

    private final long baseOffset;
    private final long interval;
    private final NavigableMap<Long, Entry> entries = new TreeMap<>();

    OffsetIndex(long baseOffset, long interval) {
        this.baseOffset = baseOffset;
        this.interval = interval;
    }

    /** Gives a batch an entry, if one is due. */
    void noteBatch(long offset, long position) {
        if (entries.isEmpty() || offset - entries.lastKey() >= interval) {
            entries.put(offset, new Entry(offset, position));
        }
    }

    /** Finds the last entry at or before an offset that the segment has. */
    Entry floor(long offset) {
        return entries.floorEntry(offset).getValue();
    }

    byte[] toBytes() {
        ByteBuffer buffer = ByteBuffer.allocate(entries.size() * ENTRY_BYTES);
        for (Entry entry : entries.values()) {
            buffer.putInt((int) (entry.offset() - baseOffset)).putInt((int) entry.position());
        }
        return buffer.array();
    }
}
