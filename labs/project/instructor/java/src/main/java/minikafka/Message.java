package minikafka;

import com.fasterxml.jackson.core.JsonProcessingException;
import com.fasterxml.jackson.databind.JsonNode;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;

/** What a producer sends: a key and a value, either of which may be null. */
record Message(String key, String value) {
    /** Parses a JSON array of one or more messages, and refuses all of it if any part is wrong. */
    static List<Message> parseBatch(String text) {
        JsonNode array;
        try {
            array = Json.parse(text);
        } catch (JsonProcessingException error) {
            throw KafkaException.badRequest("the batch is not JSON: " + error.getOriginalMessage());
        }
        if (!array.isArray() || array.isEmpty()) {
            throw KafkaException.badRequest("a batch is an array of one or more records");
        }
        List<Message> messages = new ArrayList<>();
        for (JsonNode element : array) {
            messages.add(fromJson(element));
        }
        return messages;
    }

    private static Message fromJson(JsonNode node) {
        if (!node.isObject()) {
            throw KafkaException.badRequest("a record is a JSON object");
        }
        for (Map.Entry<String, JsonNode> field : node.properties()) {
            String name = field.getKey();
            if (!name.equals("key") && !name.equals("value")) {
                throw KafkaException.badRequest("a record has no field named " + name);
            }
            if (!field.getValue().isTextual() && !field.getValue().isNull()) {
                throw KafkaException.badRequest(name + " must be a string or null");
            }
        }
        return new Message(node.path("key").textValue(), node.path("value").textValue());
    }
}
