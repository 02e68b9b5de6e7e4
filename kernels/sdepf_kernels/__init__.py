"""The compiled loops of sdepf: arrays in, arrays out.

The loops are the same for every model. They reach a model through the addresses of a few small
generated functions (see `layout.Program`), so they are compiled once and cached.
"""
