package minikafka;

/** Who sent a batch, and how many records that producer had stored in the partition before it. */
record ProducerStamp(long producer, long sequence) {}
