"""Hand-over notes: shortly before a fold, the model is asked to write down where its work stands.

It writes the note in an ordinary tool call, which the client resends with every later request. So nothing is stored,
there is no second call to the model, and every replica finds the same note.
"""
