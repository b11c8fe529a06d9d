"""Sentences, terms, cues and values: what any text is cut into, in each language that we know."""
