"""The stories that come with the playground. This is a package only so that they are installed with the code."""
