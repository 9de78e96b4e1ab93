"""Every Kafka request that this broker serves: its key, its versions, and the layouts of it and its response.

A client asks ApiVersions for this table, and then uses the newest version that both sides know. All that are served
are older than Kafka's "flexible" ones, which have a second way to write every length.
"""

from typing import NamedTuple

from broker.kafka.layout import (
    BOOL,
    BYTES,
    INT8,
    INT16,
    INT32,
    INT64,
    NULLABLE_BYTES,
    NULLABLE_STRING,
    STRING,
    Array,
    Default,
    Kind,
    Struct,
    rows,
)


class Api(NamedTuple):
    """One kind of request, served in versions `oldest` to `newest`. It never changes, so any thread may use it."""

    name: str
    key: int
    oldest: int
    newest: int
    request: Struct
    response: Struct


def _throttle(since: int = 0) -> Default:
    """How long a quota held the request back. There are no quotas here."""
    return Default(INT32, 0, since)


def _text(since: int = 0) -> Default:
    return Default(NULLABLE_STRING, None, since)


def _by_topic(**fields: Kind) -> Array:
    return rows(topic=STRING, partitions=rows(partition=INT32, **fields))


_ERROR = Default(INT16, 0)
_ZERO = Default(INT8, 0)
_UNKNOWN = Default(INT64, -1)
_PARTITION_LISTS = rows(topic=STRING, partitions=Array(INT32))

# A request is its size, this header and a body. A response is its size, the request's correlation id and a body.
HEADER = Struct(key=INT16, version=INT16, correlation=INT32, client=NULLABLE_STRING)

# What consumers put inside the bytes of JoinGroup and SyncGroup. Each starts with its own version; later ones only add.
SUBSCRIPTION = Struct(
    version=Default(INT16, 0),
    topics=Array(STRING),
    user_data=Default(NULLABLE_BYTES, b""),
    owned=Default(_PARTITION_LISTS, (), since=1),
)
ASSIGNMENT = Struct(version=Default(INT16, 0), topics=_PARTITION_LISTS, user_data=Default(NULLABLE_BYTES, b""))

# fmt: off
_ALL = [
    # Versions 0 to 2 carry older record formats, which are refused. They are listed because librdkafka will not
    # compress without version 0.
    Api("Produce", 0, 0, 8,
        Struct(transactional_id=_text(3), acks=INT16, timeout_ms=INT32, topics=_by_topic(records=NULLABLE_BYTES)),
        Struct(topics=_by_topic(error=_ERROR, offset=_UNKNOWN, append_time=Default(INT64, -1, since=2),
                                log_start=Default(INT64, -1, since=5),
                                record_errors=Default(rows(index=INT32, message=_text()), (), since=8),
                                message=_text(8)),
               throttle_ms=_throttle(1))),
    Api("Fetch", 1, 4, 4,
        Struct(replica=INT32, max_wait_ms=INT32, min_bytes=INT32, max_bytes=INT32, isolation=INT8,
               topics=_by_topic(offset=INT64, max_bytes=INT32)),
        Struct(throttle_ms=_throttle(),
               topics=_by_topic(error=_ERROR, high_watermark=_UNKNOWN, last_stable_offset=_UNKNOWN,
                                aborted=Default(rows(producer=INT64, offset=INT64), ()),
                                records=Default(BYTES, b"")))),
    Api("ListOffsets", 2, 1, 2,
        Struct(replica=INT32, isolation=Default(INT8, 0, since=2), topics=_by_topic(timestamp=INT64)),
        Struct(throttle_ms=_throttle(2), topics=_by_topic(error=_ERROR, timestamp=_UNKNOWN, offset=_UNKNOWN))),
    Api("Metadata", 3, 1, 4,
        Struct(topics=Array(STRING, nullable=True), auto_create=Default(BOOL, True, since=4)),
        Struct(throttle_ms=_throttle(3), brokers=rows(node=INT32, host=STRING, port=INT32, rack=_text()),
               cluster=_text(2), controller=INT32,
               topics=rows(error=_ERROR, topic=STRING, internal=Default(BOOL, False),
                           partitions=rows(error=_ERROR, partition=INT32, leader=INT32, replicas=Array(INT32),
                                           isr=Array(INT32))))),
    Api("OffsetCommit", 8, 2, 3,
        Struct(group=STRING, generation=INT32, member=STRING, retention_ms=_UNKNOWN,
               topics=_by_topic(offset=INT64, metadata=_text())),
        Struct(throttle_ms=_throttle(3), topics=_by_topic(error=_ERROR))),
    Api("OffsetFetch", 9, 1, 3,
        Struct(group=STRING, topics=Array(_PARTITION_LISTS.item, nullable=True)),
        Struct(throttle_ms=_throttle(3),
               topics=_by_topic(offset=_UNKNOWN, metadata=Default(NULLABLE_STRING, ""), error=_ERROR),
               error=Default(INT16, 0, since=2))),
    Api("FindCoordinator", 10, 0, 1,
        Struct(name=STRING, name_type=Default(INT8, 0, since=1)),
        Struct(throttle_ms=_throttle(1), error=_ERROR, message=_text(1), node=Default(INT32, -1),
               host=Default(STRING, ""), port=Default(INT32, -1))),
    Api("JoinGroup", 11, 2, 5,
        Struct(group=STRING, session_ms=INT32, rebalance_ms=INT32, member=STRING, instance=_text(5),
               protocol_type=STRING, protocols=rows(name=STRING, subscription=BYTES)),
        Struct(throttle_ms=_throttle(), error=_ERROR, generation=Default(INT32, -1), protocol=Default(STRING, ""),
               leader=Default(STRING, ""), member=Default(STRING, ""),
               members=Default(rows(member=STRING, instance=_text(5), subscription=BYTES), ()))),
    Api("Heartbeat", 12, 0, 1,
        Struct(group=STRING, generation=INT32, member=STRING),
        Struct(throttle_ms=_throttle(1), error=_ERROR)),
    Api("LeaveGroup", 13, 0, 1,
        Struct(group=STRING, member=STRING),
        Struct(throttle_ms=_throttle(1), error=_ERROR)),
    Api("SyncGroup", 14, 0, 1,
        Struct(group=STRING, generation=INT32, member=STRING,
               assignments=Default(rows(member=STRING, assignment=BYTES), ())),
        Struct(throttle_ms=_throttle(1), error=_ERROR, assignment=Default(BYTES, b""))),
    Api("DescribeGroups", 15, 0, 2,
        Struct(groups=Array(STRING)),
        Struct(throttle_ms=_throttle(1),
               groups=rows(error=_ERROR, group=STRING, state=Default(STRING, ""), protocol_type=Default(STRING, ""),
                           protocol=Default(STRING, ""),
                           members=Default(rows(member=STRING, client=STRING, host=Default(STRING, ""),
                                                subscription=BYTES, assignment=BYTES), ())))),
    Api("ListGroups", 16, 0, 2,
        Struct(),
        Struct(throttle_ms=_throttle(1), error=_ERROR, groups=Default(rows(group=STRING, protocol_type=STRING), ()))),
    # Version 0 is refused. It is listed because librdkafka sends no handshake at all without it.
    Api("SaslHandshake", 17, 0, 1,
        Struct(mechanism=STRING),
        Struct(error=_ERROR, mechanisms=Default(Array(STRING), ("PLAIN",)))),
    Api("ApiVersions", 18, 0, 2,
        Struct(),
        Struct(error=_ERROR, apis=rows(key=INT16, oldest=INT16, newest=INT16), throttle_ms=_throttle(1))),
    Api("CreateTopics", 19, 2, 4,
        Struct(topics=rows(topic=STRING, partitions=INT32, replicas=INT16,
                           assignments=Default(rows(partition=INT32, nodes=Array(INT32)), ()),
                           configs=Default(rows(name=STRING, value=NULLABLE_STRING), ())),
               timeout_ms=INT32, validate_only=BOOL),
        Struct(throttle_ms=_throttle(), topics=rows(topic=STRING, error=_ERROR, message=_text()))),
    Api("DeleteTopics", 20, 1, 3,
        Struct(topics=Array(STRING), timeout_ms=INT32),
        Struct(throttle_ms=_throttle(), topics=rows(topic=STRING, error=_ERROR))),
    Api("InitProducerId", 22, 0, 1,
        Struct(transactional_id=_text(), timeout_ms=INT32),
        Struct(throttle_ms=_throttle(), error=_ERROR, producer=_UNKNOWN, epoch=Default(INT16, -1))),
    Api("DescribeConfigs", 32, 1, 2,
        Struct(resources=rows(type=INT8, name=STRING, keys=Array(STRING, nullable=True)), with_synonyms=BOOL),
        Struct(throttle_ms=_throttle(),
               resources=rows(error=_ERROR, message=_text(), type=INT8, name=STRING,
                              configs=Default(rows(name=STRING, value=NULLABLE_STRING, read_only=Default(BOOL, True),
                                                   source=INT8, sensitive=Default(BOOL, False),
                                                   synonyms=Default(rows(name=STRING, value=_text(), source=INT8), ())),
                                              ())))),
    Api("SaslAuthenticate", 36, 0, 1,
        Struct(credentials=BYTES),
        Struct(error=_ERROR, message=_text(), challenge=Default(BYTES, b""), lifetime_ms=Default(INT64, 0, since=1))),
    Api("CreatePartitions", 37, 0, 1,
        Struct(topics=rows(topic=STRING, total=INT32, assignments=Default(Array(Array(INT32), nullable=True), None)),
               timeout_ms=INT32, validate_only=BOOL),
        Struct(throttle_ms=_throttle(), topics=rows(topic=STRING, error=_ERROR, message=_text()))),
    Api("DeleteGroups", 42, 0, 1,
        Struct(groups=Array(STRING)),
        Struct(throttle_ms=_throttle(), groups=rows(group=STRING, error=_ERROR))),
    # This one always gets an error. It is listed because otherwise librdkafka with group.protocol=consumer waits for
    # ever and reports nothing. The request is not read. The response is a flexible one, in which a zero byte is a null
    # string or an empty list of tagged fields.
    Api("ConsumerGroupHeartbeat", 68, 0, 1,
        Struct(),
        Struct(header_tags=_ZERO, throttle_ms=_throttle(), error=_ERROR, no_message=_ZERO, no_member=_ZERO,
               epoch=Default(INT32, 0), interval_ms=Default(INT32, 0), no_assignment=Default(INT8, -1), tags=_ZERO)),
]
# fmt: on

BY_KEY = {api.key: api for api in _ALL}
BY_NAME = {api.name: api for api in _ALL}
