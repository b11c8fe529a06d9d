"""The types and helpers that each API's folder is written with."""
