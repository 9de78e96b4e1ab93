#!/bin/sh
# Starts the broker, with the flags that it is given.
exec python3 "$(dirname "$0")/main.py" "$@"
