"""Retention and compaction: the only code that removes committed records. Offsets never change, so both leave gaps.

cleaner.py     decides what is due, and deletes the oldest segments
compaction.py  rewrites closed segments without the records that a later one with the same key has replaced
"""
