"""A made-up class, for scripts/mock_class.py.

habits.py    what students upload, and what each should get for it
systems.py   how each LMS packs that into a download, exports its roster, and reads a gradebook
"""
