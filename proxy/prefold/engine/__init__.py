"""A request's bytes in, shaped bytes out: `open_call`, `read_prompt`, `prepare`. Synchronous, with no I/O.

The proxy runs these with its own phases between them, and the library runs them back to back.
"""
