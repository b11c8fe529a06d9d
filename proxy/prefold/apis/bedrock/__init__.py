"""Claude on Amazon Bedrock: Messages, under routes and a stream format of its own."""
