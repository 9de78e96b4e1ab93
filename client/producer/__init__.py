"""The producer: records go into a batch for their partition, and batches go out in order, each written once.

One request for each record would spend its time waiting for the network and the disk. So `send` only adds the record
to a batch in memory and returns a Receipt. A batch is sent when it is full, when it has waited for `linger` seconds,
or when someone asks for its result. If the answer is lost, the batch is sent again, and its sequence number lets the
broker see that it has it already.

    producer.py         MiniKafkaProducer, which is what programs call
    routing.py          from the caller's keys and values, to bytes and a partition
    accumulator.py      RecordAccumulator: puts records into batches, and has the producer's one lock
    partition_queue.py  PartitionQueue: one partition's batches, and why retries neither double nor reorder them
    sender.py           Sender: writes batches to one broker, and reads its answers
    sender_pool.py      SenderPool: all the senders; waiting, flushing and shutting down
    receipts.py         Receipt: how a caller learns what became of a record

A signal handler may call a producer in the middle of another call. On a first reading, pass over whatever speaks of
interruptions or says "in one step". Then read client/process.py, and the top of accumulator.py.
"""

from client.producer.producer import MiniKafkaProducer as MiniKafkaProducer
