"""The protocol, the library and the console tools."""
