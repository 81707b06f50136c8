import jointmix as jm
from tests.support import fit_of, grouped


def section(fit, heading):
    """Its header, and its terms."""
    (found,) = [part for part in fit.summary().split("\n\n") if part.startswith(heading)]
    header, *rows = found.splitlines()
    return header, [row.strip().split("  ")[0] for row in rows]


def test_coefficients_stand_apart_from_plain_parameters():
    fit = jm.glmm("heavy ~ t + x + (1 | g)", grouped(), "student_t", dispersion="~ x")
    header, terms = section(fit, "Dispersion: log(scale)")
    assert terms == ["Intercept", "x"]
    assert "Scale ratio" in header
    header, terms = section(fit, "Dispersion  ")
    assert terms == ["df"]
    assert "ratio" not in header


def test_each_marker_s_formula_has_a_section():
    fit = fit_of("marker_sd_by_row")
    header, terms = section(fit, "Dispersion of y1: log(sd)")
    assert terms == ["Intercept", "time", "x"]
    assert "SD ratio" in header
    assert section(fit, "Dispersion  ")[1] == ["y2: sd"]


def test_the_page_says_what_is_assumed_of_the_dispersion():
    fit = fit_of("location_scale")
    assert fit.methods().startswith("A linear mixed location-scale model was fitted by maximum likelihood")
    assert "The log of the sd of uneven follows its formula, ~ x + (1 | g)." in fit._page()
