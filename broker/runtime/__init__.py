"""What the broker's threads share, and which knows nothing of Kafka.

threads.py           background threads, and deadlines
fair_lock.py         turns at the CPU-heavy work, so that Raft's thread gets its own
connection_quota.py  how many clients may be connected
buffer_budget.py     how much memory their requests and replies may take
heap.py              what the C library keeps of freed memory, and what it gives back
sockets.py           socket settings
tls.py               the certificate, and sockets that encrypt
metrics.py           counts and latencies
"""
