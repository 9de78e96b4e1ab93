"""The page's scripts and styles. This is a package only so that they are installed with the code."""
