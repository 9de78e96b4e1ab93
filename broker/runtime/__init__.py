"""What the broker's threads share, and which knows nothing of Kafka: deadlines, a fair lock, and metrics."""
