"""The client's end: the application, its process and its workers."""
