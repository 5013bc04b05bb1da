"""llama.cpp, which only generates tokens."""
