"""Random effects: the marginal likelihood and its maximum.

Each step uses the ones before it:

- `data` holds the rows, and `derivatives` differentiates one row's likelihood, with `row_effects` integrated out.
- `linear_solver` says how the effects' curvature is factored. `block_diagonal` and `schur` do it.
- `marginal` joins the data to a solver, `modes` finds the effects, and `laplace` gives the value and the gradient.
- `curvature`, `maximum`, `profile` and `satterthwaite` estimate the parameters and their uncertainty.
- `diagnosis` and `fit` report the result, and `run` is what `Model` calls.
"""
