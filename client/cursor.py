"""This class was released under this module's name, which programs and pickles may spell out."""

from client.consumer.partition_state import ConsumerRecord

__all__ = ["ConsumerRecord"]
