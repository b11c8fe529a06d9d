"""Claude on Google Cloud's Vertex AI: Messages, under routes of its own."""
