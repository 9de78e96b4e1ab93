package minikafka;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;

/** Cuts a stream of bytes at its newlines, and tells a whole line from an unfinished one. */
final class LineReader {
    /** A line without its newline. If it is too long, only its beginning is kept. */
    record Line(byte[] bytes, boolean terminated, boolean tooLong) {}

    private final InputStream input;
    private final int maxLineBytes;
    private final byte[] buffer = new byte[16 * 1024];
    private int position;
    private int limit;

    LineReader(InputStream input) {
        this(input, Integer.MAX_VALUE);
    }

    LineReader(InputStream input, int maxLineBytes) {
        this.input = input;
        this.maxLineBytes = maxLineBytes;
    }

    /** Returns the next line, or null at the end of the stream. */
    Line next() throws IOException {
        ByteArrayOutputStream line = new ByteArrayOutputStream();
        boolean tooLong = false;
        while (position < limit || fill()) {
            int start = position;
            while (position < limit && buffer[position] != '\n') {
                position++;
            }
            int room = maxLineBytes - line.size();
            tooLong |= position - start > room;
            line.write(buffer, start, Math.min(position - start, room));
            if (position < limit) {
                position++;
                return new Line(line.toByteArray(), true, tooLong);
            }
        }
        return line.size() == 0 ? null : new Line(line.toByteArray(), false, tooLong);
    }

    private boolean fill() throws IOException {
        position = 0;
        limit = Math.max(0, input.read(buffer));
        return limit > 0;
    }
}
