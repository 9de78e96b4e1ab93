package minikafka;

/** The codes that follow ERR in a refusal. */
enum ErrorCode {
    UNKNOWN_COMMAND,
    BAD_REQUEST,
    INVALID_TOPIC,
    TOPIC_EXISTS,
    UNKNOWN_TOPIC,
    UNKNOWN_PARTITION,
    OFFSET_OUT_OF_RANGE,
    OUT_OF_ORDER_SEQUENCE,
    UNKNOWN_MEMBER,
    NOT_OWNER,
    GROUP_NOT_EMPTY,
    CORRUPT_LOG,
    STORAGE_ERROR
}
