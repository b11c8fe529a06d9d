"""Reading back: the model asks for earlier turns in an ordinary tool call, and we put them in that call's result.

The client resends the originals with every request, so nothing is stored, and every answer is made anew from the
history that precedes its call.
"""
