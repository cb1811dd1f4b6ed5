"""The HTTP server, which needs the extra `serve`."""
