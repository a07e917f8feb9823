"""The roles of a family's predictors, and what its support implies."""

import numpy as np
import pytest

import betajax as bj
from betajax.core.families import FAMILIES, Predictor, Role, Support, make_family
from betajax.core.families.beta import Beta


class CountsWithoutSpread(Beta):
    name = "counts"
    support = Support.DISCRETE
    declared_predictors = (Predictor("mean", Role.LOCATION), Predictor("cutpoint", Role.OTHER))


@pytest.mark.parametrize("name", FAMILIES)
def test_roles_lead_to_the_submodels_that_users_know(name):
    family = make_family(name)
    assert family.submodels[family.place_of(Role.LOCATION)] == "mean"
    spread = family.place_of(Role.SPREAD)
    assert family.submodels[spread] == ("scale" if name in ("gaussian", "logit-normal") else "precision")


def test_a_family_may_have_no_spread():
    family = CountsWithoutSpread("logit")
    assert family.submodels == ("mean", "cutpoint")
    assert family.place_of(Role.SPREAD) is None
    assert family.place_of(Role.OTHER) == 1
    with pytest.raises(bj.DataError, match="no precision or scale"):
        CountsWithoutSpread("logit", "sqrt")


def test_a_discrete_response_is_a_probability_everywhere():
    family = CountsWithoutSpread("logit")
    y = np.array([-0.1, 0, 0.5, 1, 1.1, np.nan])
    assert family.supports(y).tolist() == [False, True, True, True, False, False]
    assert family.is_density_at(y).tolist() == [False] * 6
    assert family.is_density_at(0.5) is False
