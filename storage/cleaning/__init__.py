"""Retention and compaction: the only code that removes committed records."""
