"""Kafka's own wire protocol."""
