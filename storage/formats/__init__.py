"""How a batch of records is written down: as JSON lines, or as a binary frame."""
