package minikafka;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.ByteArrayOutputStream;
import java.util.List;

/** The bytes that answer one request, and whether the connection ends after them. */
record Reply(byte[] bytes, boolean closesConnection) {
    static final Reply NONE = new Reply(new byte[0], false);

    static Reply ok(ObjectNode body) {
        return ok(body, List.of());
    }

    static Reply ok(ObjectNode body, List<ObjectNode> moreLines) {
        return of("OK ", body, moreLines);
    }

    static Reply error(KafkaException refusal) {
        return of("ERR " + refusal.code() + " ", refusal.body(), List.of());
    }

    Reply thenClose() {
        return new Reply(bytes, true);
    }

    private static Reply of(String status, ObjectNode body, List<ObjectNode> moreLines) {
        ByteArrayOutputStream output = new ByteArrayOutputStream();
        output.writeBytes(status.getBytes(UTF_8));
        output.writeBytes(Json.bytes(body));
        output.write('\n');
        for (ObjectNode line : moreLines) {
            output.writeBytes(Json.bytes(line));
            output.write('\n');
        }
        return new Reply(output.toByteArray(), false);
    }
}
