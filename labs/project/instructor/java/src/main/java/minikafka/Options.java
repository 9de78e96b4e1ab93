package minikafka;

import java.util.Map;

/** The name=value words of a request. */
record Options(Map<String, String> values) {
    boolean has(String name) {
        return values.containsKey(name);
    }

    /** Returns null if the option was left out. */
    String text(String name) {
        return values.get(name);
    }

    long number(String name, long min, long max, long fallback) {
        return has(name) ? requiredNumber(name, min, max) : fallback;
    }

    long requiredNumber(String name, long min, long max) {
        if (!has(name)) {
            throw KafkaException.badRequest("missing option: " + name + "=");
        }
        return Request.parseNumber(name, text(name), min, max);
    }
}
