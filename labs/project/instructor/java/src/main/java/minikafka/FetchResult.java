package minikafka;

import java.util.List;

/** The records that a fetch found, where to go on, and where the log ended. */
record FetchResult(List<KafkaRecord> records, long nextOffset, long highWatermark) {}
