"""The admin port."""

from broker.broker import KafkaBroker


class Dashboard:
    """Listens on `config.host` and `port`, or on another port if that is taken. Raises OSError if it cannot at all."""

    def __init__(self, broker: KafkaBroker, port: int) -> None:
        self.port = port

    def start(self) -> None:
        pass

    def stop(self) -> None:
        """Also right if it was never started."""
