#!/bin/sh
# Run once, in this folder, before the stages.
exec mvn --batch-mode --quiet package "$@"
