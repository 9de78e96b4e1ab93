package minikafka;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.OutputStream;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.nio.charset.CharacterCodingException;

/** One client's conversation: reads its lines, and answers them in order. */
final class ClientConnection implements Runnable {
    /** One MiB, and room for a carriage return. */
    private static final int MAX_LINE_BYTES = (1 << 20) + 1;
    private static final int LINGER_MS = 2000;

    private final Socket socket;
    private final KafkaCommand commands;

    ClientConnection(Socket socket, KafkaBroker broker) {
        this.socket = socket;
        this.commands = new KafkaCommand(broker);
    }

    @Override
    public void run() {
        try (socket) {
            socket.setTcpNoDelay(true);
            converse();
            hangUp();
        } catch (IOException error) {
            // The client has gone, so there is nobody left to tell.
        } catch (InterruptedException error) {
            Thread.currentThread().interrupt();
        }
    }

    private void converse() throws IOException, InterruptedException {
        LineReader requests = new LineReader(socket.getInputStream(), MAX_LINE_BYTES);
        OutputStream replies = socket.getOutputStream();
        for (LineReader.Line line = requests.next(); line != null; line = requests.next()) {
            Reply reply = answer(line);
            replies.write(reply.bytes());
            if (reply.closesConnection()) {
                return;
            }
        }
    }

    private Reply answer(LineReader.Line line) throws InterruptedException {
        try {
            String text = decode(line);
            Request request = new Request(text);
            return request.atEnd() || text.startsWith("#") ? Reply.NONE : commands.execute(request);
        } catch (KafkaException refusal) {
            return Reply.error(refusal);
        } catch (CorruptLogException damage) {
            return Reply.error(new KafkaException(ErrorCode.CORRUPT_LOG, damage.getMessage()));
        } catch (IOException failure) {
            System.err.println("storage failed: " + failure);
            return Reply.error(new KafkaException(ErrorCode.STORAGE_ERROR, failure.toString()));
        }
    }

    private static String decode(LineReader.Line line) {
        if (!line.terminated()) {
            throw KafkaException.badRequest("the last line has no newline");
        }
        if (line.tooLong()) {
            throw KafkaException.badRequest("the line is longer than 1 MiB");
        }
        try {
            String text = UTF_8.newDecoder().decode(ByteBuffer.wrap(line.bytes())).toString();
            return text.endsWith("\r") ? text.substring(0, text.length() - 1) : text;
        } catch (CharacterCodingException error) {
            throw KafkaException.badRequest("the line is not UTF-8");
        }
    }

    /** Closing with input unread would reset the connection, and could cost the client its last replies. */
    private void hangUp() throws IOException {
        socket.shutdownOutput();
        socket.setSoTimeout(LINGER_MS);
        socket.getInputStream().transferTo(OutputStream.nullOutputStream());
    }
}
