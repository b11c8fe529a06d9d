"""The default back end: SQLite files in the data folder, shared by the workers of one machine."""
