package minikafka;

import static java.nio.file.StandardCopyOption.ATOMIC_MOVE;
import static java.nio.file.StandardOpenOption.CREATE;
import static java.nio.file.StandardOpenOption.READ;
import static java.nio.file.StandardOpenOption.TRUNCATE_EXISTING;
import static java.nio.file.StandardOpenOption.WRITE;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.Stream;

/** File operations whose effects, once they have returned, survive a power cut. */
final class DurableFiles {
    private static final boolean WINDOWS = System.getProperty("os.name").startsWith("Windows");

    private DurableFiles() {}

    static void createDirectory(Path directory) throws IOException {
        Files.createDirectories(directory);
        syncDirectory(directory.getParent());
    }

    static void createFile(Path file) throws IOException {
        Files.createFile(file);
        syncDirectory(file.getParent());
    }

    /** Replaces a file's content, so that a crash leaves either all of the old or all of the new. */
    static void replace(Path file, byte[] content) throws IOException {
        Path temporary = file.resolveSibling(file.getFileName() + ".tmp");
        try (FileChannel channel = FileChannel.open(temporary, CREATE, WRITE, TRUNCATE_EXISTING)) {
            write(channel, 0, content);
        }
        Files.move(temporary, file, ATOMIC_MOVE);
        syncDirectory(file.getParent());
    }

    static void writeAt(Path file, long position, byte[] content) throws IOException {
        try (FileChannel channel = FileChannel.open(file, WRITE)) {
            write(channel, position, content);
        }
    }

    /** Cuts off whatever lies beyond the given size, and syncs the rest. */
    static void truncate(Path file, long size) throws IOException {
        try (FileChannel channel = FileChannel.open(file, WRITE)) {
            channel.truncate(size);
            channel.force(true);
        }
    }

    static void syncDirectory(Path directory) throws IOException {
        if (WINDOWS) {
            return; // A directory cannot be opened there.
        }
        try (FileChannel channel = FileChannel.open(directory, READ)) {
            channel.force(true);
        }
    }

    /** Lists the entries whose names match the regular expression, sorted by name. */
    static List<Path> list(Path directory, String regex) throws IOException {
        try (Stream<Path> entries = Files.list(directory)) {
            return entries.filter(entry -> entry.getFileName().toString().matches(regex)).sorted().toList();
        }
    }

    private static void write(FileChannel channel, long position, byte[] content) throws IOException {
        ByteBuffer buffer = ByteBuffer.wrap(content);
        while (buffer.hasRemaining()) {
            channel.write(buffer, position + buffer.position());
        }
        channel.force(false);
    }
}
