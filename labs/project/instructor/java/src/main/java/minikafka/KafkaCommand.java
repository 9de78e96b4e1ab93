package minikafka;

import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.util.List;
import java.util.Locale;
import java.util.Objects;

/** Carries out one connection's commands: reads the arguments, asks the broker, and words the reply. */
final class KafkaCommand {
    private static final int DEFAULT_FETCH_RECORDS = 100;
    private static final int MAX_FETCH_RECORDS = 100_000;
    private static final long MAX_WAIT_MS = 300_000;

    private final KafkaBroker broker;
    private final Partitioner partitioner = new Partitioner();

    KafkaCommand(KafkaBroker broker) {
        this.broker = broker;
    }

    Reply execute(Request request) throws IOException, InterruptedException {
        String word = request.word("command");
        // Some letters outside ASCII have their upper case inside it.
        String command = word.matches("\\p{ASCII}+") ? word.toUpperCase(Locale.ROOT) : word;
        return switch (command) {
            case "PING" -> ping(request);
            case "QUIT" -> ping(request).thenClose();
            case "CREATE_TOPIC" -> createTopic(request);
            case "LIST_TOPICS" -> listTopics(request);
            case "DESCRIBE_TOPIC" -> describeTopic(request);
            case "INIT_PRODUCER" -> initProducer(request);
            case "PRODUCE" -> produce(request);
            case "PRODUCE_BATCH" -> produceBatch(request);
            case "OFFSETS" -> offsets(request);
            case "FETCH" -> fetch(request);
            case "COMMIT_OFFSET" -> commitOffset(request);
            case "FETCH_OFFSET" -> fetchOffset(request);
            case "JOIN_GROUP" -> joinGroup(request);
            case "HEARTBEAT" -> heartbeat(request);
            case "LEAVE_GROUP" -> leaveGroup(request);
            default -> throw new KafkaException(ErrorCode.UNKNOWN_COMMAND, "there is no command " + word);
        };
    }

    private Reply ping(Request request) {
        request.expectEnd();
        return Reply.ok(Json.object());
    }

    private Reply createTopic(Request request) throws IOException {
        String name = request.word("topic");
        int partitions = (int) request.optionalNumber("partitions", 1, TopicConfig.MAX_PARTITIONS, 1);
        Options options = request.options("segment_bytes", "index_interval");
        request.expectEnd();
        long segmentBytes = options.number("segment_bytes",
                TopicConfig.MIN_SEGMENT_BYTES, TopicConfig.MAX_SEGMENT_BYTES, TopicConfig.DEFAULT_SEGMENT_BYTES);
        long indexInterval = options.number("index_interval", 1, Long.MAX_VALUE, TopicConfig.DEFAULT_INDEX_INTERVAL);
        broker.createTopic(name, new TopicConfig(partitions, segmentBytes, indexInterval));
        return Reply.ok(Json.object().put("topic", name).put("partition_count", partitions));
    }

    private Reply listTopics(Request request) {
        request.expectEnd();
        ObjectNode body = Json.object();
        broker.topicNames().forEach(body.putArray("topics")::add);
        return Reply.ok(body);
    }

    private Reply describeTopic(Request request) {
        String name = request.word("topic");
        request.expectEnd();
        int count = broker.topic(name).partitionCount();
        ObjectNode body = Json.object().put("topic", name);
        ArrayNode partitions = body.putArray("partitions");
        for (int number = 0; number < count; number++) {
            partitions.addObject().put("partition", number).put("leader", KafkaBroker.ID);
        }
        return Reply.ok(body);
    }

    private Reply initProducer(Request request) {
        request.expectEnd();
        return Reply.ok(Json.object().put("producer", broker.newProducerId()));
    }

    private Reply produce(Request request) throws IOException {
        String name = request.word("topic");
        Long given = request.accept("auto") ? null : request.number("partition");
        String key = request.options("key").text("key");
        request.accept("--");
        String typed = request.rest("value");
        String value = Objects.requireNonNullElse(Json.unquote(typed), typed);
        Topic topic = broker.topic(name);
        long partition = given == null ? partitioner.choose(topic, key) : given;
        long offset = topic.partition(partition).append(List.of(new Message(key, value)), null);
        return Reply.ok(Json.object().put("partition", partition).put("offset", offset).put("key", key));
    }

    private Reply produceBatch(Request request) throws IOException {
        String topic = request.word("topic");
        long partition = request.number("partition");
        Options options = request.options("producer", "sequence");
        ProducerStamp stamp = null;
        if (options.has("producer") || options.has("sequence")) {
            stamp = new ProducerStamp(
                    options.requiredNumber("producer", 0, Long.MAX_VALUE),
                    options.requiredNumber("sequence", 0, Long.MAX_VALUE));
        }
        List<Message> messages = Message.parseBatch(request.rest("records"));
        long offset = broker.topic(topic).partition(partition).append(messages, stamp);
        return Reply.ok(Json.object().put("partition", partition).put("offset", offset).put("count", messages.size()));
    }

    private Reply offsets(Request request) {
        String topic = request.word("topic");
        long partition = request.number("partition");
        request.expectEnd();
        PartitionLog log = broker.topic(topic).partition(partition);
        long start = log.startOffset();
        long end = log.endOffset();
        return Reply.ok(Json.object().put("log_start", start).put("high_watermark", end).put("log_end", end));
    }

    private Reply fetch(Request request) throws IOException, InterruptedException {
        String topic = request.word("topic");
        long partition = request.number("partition");
        String from = request.word("offset");
        int maxRecords = (int) request.optionalNumber("max_records", 1, MAX_FETCH_RECORDS, DEFAULT_FETCH_RECORDS);
        long waitMs = request.options("wait_ms").number("wait_ms", 0, MAX_WAIT_MS, 0);
        request.expectEnd();
        PartitionLog log = broker.topic(topic).partition(partition);
        long offset = switch (from) {
            case "earliest" -> log.startOffset();
            case "latest" -> log.endOffset();
            default -> Request.parseNumber("offset", from, 0, Long.MAX_VALUE);
        };
        FetchResult result = log.fetch(offset, maxRecords, waitMs);
        ObjectNode header = Json.object()
                .put("lines", result.records().size())
                .put("next_offset", result.nextOffset())
                .put("high_watermark", result.highWatermark());
        return Reply.ok(header, result.records().stream().map(KafkaRecord::toJson).toList());
    }

    private Reply commitOffset(Request request) throws IOException {
        String group = request.word("group");
        String topic = request.word("topic");
        long number = request.number("partition");
        long nextOffset = request.number("next_offset");
        String member = request.options("member").text("member");
        request.expectEnd();
        TopicPartition partition = broker.topic(topic).locate(number);
        broker.groups().group(group).commit(partition, nextOffset, member);
        return Reply.ok(Json.object().put("next_offset", nextOffset));
    }

    private Reply fetchOffset(Request request) throws IOException {
        String group = request.word("group");
        String topic = request.word("topic");
        long number = request.number("partition");
        request.expectEnd();
        TopicPartition partition = broker.topic(topic).locate(number);
        return Reply.ok(Json.object().put("next_offset", broker.groups().group(group).committed(partition)));
    }

    private Reply joinGroup(Request request) throws IOException {
        String group = request.word("group");
        String member = request.word("member");
        String topic = request.word("topic");
        long sessionMs = request.options("session_ms").requiredNumber("session_ms", 1, Long.MAX_VALUE);
        request.expectEnd();
        return assignment(broker.groups().group(group).join(member, broker.topic(topic), sessionMs));
    }

    private Reply heartbeat(Request request) throws IOException {
        String group = request.word("group");
        String member = request.word("member");
        request.expectEnd();
        return assignment(broker.groups().group(group).heartbeat(member));
    }

    private Reply leaveGroup(Request request) throws IOException {
        String group = request.word("group");
        String member = request.word("member");
        request.expectEnd();
        broker.groups().group(group).leave(member);
        return Reply.ok(Json.object().put("group", group));
    }

    private static Reply assignment(GroupMember member) {
        ObjectNode body = Json.object();
        ObjectNode assignment = body.putObject("assignment");
        if (!member.held().isEmpty()) {
            member.held().forEach(assignment.putArray(member.topic().name())::add);
        }
        return Reply.ok(body);
    }
}
