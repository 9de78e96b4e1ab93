"""The page's files, served as they are. This is a package only so that they are installed with the code."""
