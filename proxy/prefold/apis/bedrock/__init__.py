"""Amazon Bedrock: what its formats share, and Claude through InvokeModel. Converse has its own folder."""
