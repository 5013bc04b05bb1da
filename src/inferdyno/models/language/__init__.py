"""Language models: their files, their weights, and the prompts that they are given."""
