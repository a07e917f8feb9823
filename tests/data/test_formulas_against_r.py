"""Designs against R's model.matrix, on training rows and new rows. model_matrices.R stores R's answers."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from betajax.data.encoding import Encoder
from betajax.data.formula import parse_parts
from betajax.data.tables import Selection, as_table

STORED = json.loads(Path(__file__).with_name("model_matrices.json").read_text())
TRAINING = as_table(pd.DataFrame(STORED["training"]))
NEW = as_table(pd.DataFrame(STORED["new"]))


@pytest.mark.parametrize("terms", STORED["formulas"])
def test_a_formula_means_what_it_means_in_r(terms):
    expected = STORED["formulas"][terms]
    mixtures = np.transpose(expected["mixtures"])
    encoder = Encoder(*parse_parts([terms], TRAINING, ()))
    training = encoder.encode(Selection(TRAINING, np.arange(TRAINING.rows))).values
    # Each new row comes alone, so that nothing can be learnt from it.
    new = [encoder.encode(Selection(NEW, np.array([row]))).values for row in range(NEW.rows)]

    assert np.linalg.matrix_rank(training) == training.shape[1] == expected["rank"]
    if expected["same_columns"]:
        places = np.arange(1, training.shape[1] + 1)
        coefficients = np.column_stack([np.cos(places), 1 / places])
    else:
        coefficients = np.linalg.lstsq(training, mixtures[: TRAINING.rows])[0]
    assert_allclose(np.vstack([training, *new]) @ coefficients, mixtures, atol=1e-5)
