"""Special functions, links, families and the likelihood: pure functions that work under jit and vmap."""
