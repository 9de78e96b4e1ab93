package minikafka;

import java.util.HashMap;
import java.util.Map;

/** A request line, read from left to right: words, then options, then perhaps the rest of the line. */
final class Request {
    private final String line;
    /** Always at the start of a word, or at the end of the line. */
    private int position;

    Request(String line) {
        this.line = line;
        advanceTo(0);
    }

    /** Parses a number of ASCII digits that must lie between the two limits, inclusive. */
    static long parseNumber(String name, String text, long min, long max) {
        if (text.isEmpty() || !text.chars().allMatch(c -> c >= '0' && c <= '9')) {
            throw KafkaException.badRequest(name + " must be a number");
        }
        try {
            long number = Long.parseLong(text);
            if (number >= min && number <= max) {
                return number;
            }
        } catch (NumberFormatException error) {
            // Too large for a long, and so out of range like any other.
        }
        throw KafkaException.badRequest(name + " must be from " + min + " to " + max);
    }

    boolean atEnd() {
        return position == line.length();
    }

    void expectEnd() {
        if (!atEnd()) {
            throw KafkaException.badRequest("unexpected argument: " + peek());
        }
    }

    String word(String name) {
        expectMore(name);
        String word = peek();
        advanceTo(position + word.length());
        return word;
    }

    /** Takes the next word if it is the given one, and says whether it was. */
    boolean accept(String word) {
        boolean found = peek().equals(word);
        if (found) {
            advanceTo(position + word.length());
        }
        return found;
    }

    long number(String name) {
        return parseNumber(name, word(name), 0, Long.MAX_VALUE);
    }

    long optionalNumber(String name, long min, long max, long fallback) {
        return atEnd() || peek().contains("=") ? fallback : parseNumber(name, word(name), min, max);
    }

    /** Takes options, in any order, as far as the first word that is none of the named ones. */
    Options options(String... names) {
        Map<String, String> values = new HashMap<>();
        for (String name = nextOption(names); name != null; name = nextOption(names)) {
            position += name.length() + 1;
            if (values.put(name, optionValue(name)) != null) {
                throw KafkaException.badRequest(name + "= is given twice");
            }
        }
        return new Options(values);
    }

    String rest(String name) {
        expectMore(name);
        String rest = line.substring(position);
        position = line.length();
        return rest;
    }

    private String nextOption(String[] names) {
        for (String name : names) {
            if (line.startsWith(name + "=", position)) {
                return name;
            }
        }
        return null;
    }

    private String optionValue(String name) {
        boolean quoted = line.startsWith("\"", position);
        int end = wordEnd(quoted ? closingQuote() : position);
        String text = line.substring(position, end);
        String value = quoted ? Json.unquote(text) : text;
        if (value == null) {
            throw KafkaException.badRequest(name + "= starts with a quote, but is not one JSON string");
        }
        advanceTo(end);
        return value;
    }

    private int closingQuote() {
        int index = position + 1;
        while (index < line.length() && line.charAt(index) != '"') {
            index += line.charAt(index) == '\\' ? 2 : 1;
        }
        return Math.min(index, line.length());
    }

    private void expectMore(String name) {
        if (atEnd()) {
            throw KafkaException.badRequest("missing argument: " + name);
        }
    }

    private String peek() {
        return line.substring(position, wordEnd(position));
    }

    private int wordEnd(int from) {
        int index = from;
        while (index < line.length() && !isSeparator(index)) {
            index++;
        }
        return index;
    }

    private void advanceTo(int index) {
        position = index;
        while (!atEnd() && isSeparator(position)) {
            position++;
        }
    }

    private boolean isSeparator(int index) {
        return line.charAt(index) == ' ' || line.charAt(index) == '\t';
    }
}
