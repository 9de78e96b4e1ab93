"""How a batch of records is written down. Each format is a subclass of `StoredBatch`, and the log knows no more of it.

    json_format.py    the readable format: a line for each record, each with its checksum
    record_json.py    a record's key, value and headers as JSON, on disk and in the text protocol
    binary_format.py  the fast format: a frame for each batch
    packed.py         the records inside a frame, on disk and in the binary protocol

Nothing here does I/O or takes a lock.
"""
