"""Amazon Bedrock's Converse and ConverseStream, which take every model that Bedrock hosts."""
