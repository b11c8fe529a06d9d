"""The one search, for recall and for reading back: BM25 over the passages of a history."""
