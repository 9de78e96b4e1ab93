package minikafka;

import java.io.IOException;

/** Says that a log's files hold something other than what was written to them. */
final class CorruptLogException extends IOException {
    private static final long serialVersionUID = 1L;

    CorruptLogException(String message) {
        super(message);
    }
}
