"""Precompiles heavy headers, such as CUB's, for all the compiles that start with them.

`openings` and `starts` find the start that a source's variants share. `whole_sources` precompiles
it, and `cutting.splitting` does so for a cut text. `images` keeps the precompiled files, and
`worker` is the process in which NVRTC can use them.
"""
