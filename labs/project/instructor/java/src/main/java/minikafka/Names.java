package minikafka;

/** The rule for the names of topics and groups. */
final class Names {
    static final String REGEX = "[A-Za-z0-9._-]{0,99}[A-Za-z0-9_-]";

    private Names() {}

    /** Returns the name if it is valid, and otherwise refuses it with the given code. */
    static String check(String name, ErrorCode code) {
        if (!name.matches(REGEX)) {
            throw new KafkaException(code, "a name is 1 to 100 of A-Z a-z 0-9 . _ - and does not end with a dot");
        }
        return name;
    }
}
