"""The engines' parts of the script that `tune` writes, each in a module named after its engine.

`loader(artifact, target)` gives the body of a function that loads the file `MODEL` as the adapter
would, and returns `run(feeds)`: from arrays in the order of the artifact's inputs to a list in the
order of its outputs. The body may use `np` and `Path`. Names from a model go in only as literals.
"""
