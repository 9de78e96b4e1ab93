package minikafka;

import com.fasterxml.jackson.databind.node.ObjectNode;

/** A message that has its place in a log. */
record KafkaRecord(long offset, long timestamp, String key, String value) {
    ObjectNode toJson() {
        return Json.object().put("offset", offset).put("timestamp", timestamp).put("key", key).put("value", value);
    }
}
