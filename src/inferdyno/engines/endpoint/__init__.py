"""A server that streams tokens in OpenAI's format."""
