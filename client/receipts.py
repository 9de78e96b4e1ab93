"""These classes were released under this module's name, which programs and pickles may spell out."""

from client.producer.receipts import Receipt, Receipts, RecordMetadata

__all__ = ["Receipt", "Receipts", "RecordMetadata"]
