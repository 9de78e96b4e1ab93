"""Stage props that the checks of several labs share."""
