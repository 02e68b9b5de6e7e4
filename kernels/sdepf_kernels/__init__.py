"""The compiled loops of sdepf: arrays in, arrays out.

The loops are the same for every model. They reach a model through the addresses of four small
generated functions (see `tiles.Program`), so they are compiled once and cached.
"""
