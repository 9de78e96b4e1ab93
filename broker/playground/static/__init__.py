"""The playground's own part of the page. This is a package only so that it is installed with the code."""
