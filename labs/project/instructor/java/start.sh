#!/bin/sh
# Starts the broker, with the flags that it is given. The tester starts it often, so the JVM is told to start quickly.
exec java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -jar "$(dirname "$0")/target/broker.jar" "$@"
