package minikafka;

import com.fasterxml.jackson.databind.node.ObjectNode;

/** A refusal of a request: a code for programs, and an object with a message for people. */
final class KafkaException extends RuntimeException {
    private static final long serialVersionUID = 1L;

    private final ErrorCode code;
    private final ObjectNode body;

    KafkaException(ErrorCode code, String message) {
        super(message);
        this.code = code;
        this.body = Json.object().put("message", message);
    }

    static KafkaException badRequest(String message) {
        return new KafkaException(ErrorCode.BAD_REQUEST, message);
    }

    KafkaException with(String field, long value) {
        body.put(field, value);
        return this;
    }

    ErrorCode code() {
        return code;
    }

    ObjectNode body() {
        return body;
    }
}
