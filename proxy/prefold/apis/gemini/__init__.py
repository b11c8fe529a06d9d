"""Google's Gemini API, on Vertex too."""
