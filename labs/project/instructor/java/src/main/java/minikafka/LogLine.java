package minikafka;

import static java.nio.charset.StandardCharsets.US_ASCII;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.zip.CRC32;

/**
 * One line of a segment file, with its checksum. Only a batch's first line has a {@code follow} other than 0, or a
 * {@code stamp} other than null.
 */
record LogLine(KafkaRecord record, int follow, ProducerStamp stamp) {
    private static final int ENDING_BYTES = ",\"crc\":\"00000000\"}".length();

    /** Writes the line and its newline. */
    void writeTo(ByteArrayOutputStream output) {
        ObjectNode node = record.toJson();
        if (follow > 0) {
            node.put("follow", follow);
        }
        if (stamp != null) {
            node.put("producer", stamp.producer()).put("sequence", stamp.sequence());
        }
        byte[] json = Json.bytes(node);
        int withoutBrace = json.length - 1;
        output.write(json, 0, withoutBrace);
        output.writeBytes(ending(json, withoutBrace));
        output.write('\n');
    }

    /** Decodes a line, given without its newline, that must hold the record of the given offset. */
    static LogLine decode(byte[] line, long offset, String source) throws CorruptLogException {
        int length = line.length - ENDING_BYTES;
        if (length < 0 || !Arrays.equals(line, length, line.length, ending(line, length), 0, ENDING_BYTES)) {
            throw damage(source, offset, "has a wrong checksum");
        }
        JsonNode node;
        try {
            node = Json.parse(line);
        } catch (IOException error) {
            throw damage(source, offset, "is not JSON");
        }
        if (node.path("offset").asLong(-1) != offset) {
            throw damage(source, offset, "holds another offset");
        }
        KafkaRecord record = new KafkaRecord(
                offset, node.path("timestamp").asLong(), node.path("key").textValue(), node.path("value").textValue());
        ProducerStamp stamp = node.hasNonNull("producer")
                ? new ProducerStamp(node.path("producer").asLong(), node.path("sequence").asLong())
                : null;
        return new LogLine(record, node.path("follow").asInt(), stamp);
    }

    private static byte[] ending(byte[] line, int length) {
        CRC32 crc = new CRC32();
        crc.update(line, 0, length);
        return (",\"crc\":\"" + HexFormat.of().toHexDigits((int) crc.getValue()) + "\"}").getBytes(US_ASCII);
    }

    private static CorruptLogException damage(String source, long offset, String problem) {
        return new CorruptLogException(source + ": the line for offset " + offset + " " + problem);
    }
}
