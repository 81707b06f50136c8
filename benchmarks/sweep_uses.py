"""What the sweep does with its fits: from Python, as function(fit, data, folder), and by commands."""

import numpy as np

import jointmix as jm


def after_a_history(kind):
    def predict(fit, tables, folder):
        visits, rows = (table[table.id < 100] for table in tables)
        method = getattr(fit, f"predict_{kind}")
        return method(visits, 2, [4, 6, 8], event_data=rows, interval=None, threads=1)

    return {
        f"predict_{kind}, 100 subjects": predict,
        "check_model": AFTER_A_FIT["check_model"],
        "simulate": AFTER_A_FIT["simulate"],
    }


#: For the responses whose distribution functions are dear.
AFTER_A_FIT = {
    "check_model": lambda fit, data, folder: fit.check_model(),
    "marginal means of all rows": lambda fit, data, folder: fit.predict(data, "marginal"),
    "next value of 1,000 rows": lambda fit, data, folder: fit.predict(data[:1000], interval="observation"),
    "simulate": lambda fit, data, folder: fit.simulate(),
}
AFTER_SERIES = {
    "anova": lambda fit, data, folder: fit.anova(),
    "normalised residuals": lambda fit, data, folder: fit.residuals("normalised"),
    "check_model": AFTER_A_FIT["check_model"],
    "simulate": AFTER_A_FIT["simulate"],
}
AFTER_A_JOINT_FIT = {
    "predict_survival, 3 times": lambda fit, data, folder: fit.predict_survival(
        data, 3, [5, 7, 9], threads=1
    ),
    "check_model": AFTER_A_FIT["check_model"],
    "simulate": AFTER_A_FIT["simulate"],
}
USES = {
    **dict.fromkeys(["joint, spline of a link", "joint, 30 centres"], AFTER_A_JOINT_FIT),
    "histories, joint, recurrent": after_a_history("events"),
    "histories, joint, four moves": after_a_history("states"),
    **dict.fromkeys(
        ["residuals, us, Kenward-Roger", "residuals, car1 and a slope, Kenward-Roger"], AFTER_SERIES
    ),
    "residuals, car1 in a joint model": AFTER_SERIES
    | {
        "predict_marker, 3 times": lambda fit, data, folder: fit.predict_marker(
            data, 3, [5, 7, 9], threads=1
        ),
    },
    **dict.fromkeys(
        ["GLMM, tweedie", "GLMM, beta-binomial", "GLMM, random extra zeros", "GLMM, a user's family"],
        AFTER_A_FIT,
    ),
    "joint": {
        "summary and ranef": lambda fit, data, folder: (fit.summary(), fit.ranef()),
        "residuals, three kinds": lambda fit, data, folder: [
            fit.residuals(kind) for kind in ("subject", "marginal", "quantile")
        ],
        "martingale residuals": lambda fit, data, folder: fit.residuals("martingale"),
        "check_model": lambda fit, data, folder: fit.check_model(),
        "check_integration": lambda fit, data, folder: fit.check_integration(),
        "compare_plugin": lambda fit, data, folder: fit.compare_plugin(),
        "simulate": lambda fit, data, folder: fit.simulate(),
        "predict_survival, 3 times": lambda fit, data, folder: fit.predict_survival(
            data, 3, [5, 7, 9], threads=1
        ),
        "evaluate": lambda fit, data, folder: fit.evaluate(data, 3, 4, threads=1),
        "trajectories by group": lambda fit, data, folder: fit.trajectories("x"),
        "survival by group": lambda fit, data, folder: fit.marginal_survival("x"),
        "standardise": lambda fit, data, folder: fit.standardise("x"),
        "baseline and hazard ratios": lambda fit, data, folder: (
            fit.baseline_hazard(),
            fit.hazard_ratios("y1"),
        ),
        "report": lambda fit, data, folder: fit.report(folder / "report.html"),
        "refit": lambda fit, data, folder: fit.refit(data, threads=1),
        "read CSV": lambda fit, data, folder: jm.read(folder / "data.csv"),
    },
    "joint, location-scale": {
        "predict_survival, 3 times": lambda fit, data, folder: fit.predict_survival(
            data, 3, [5, 7, 9], threads=1
        ),
        "check_model": lambda fit, data, folder: fit.check_model(),
    },
    "GLMM, binary slope": {
        "predict, three levels": lambda fit, data, folder: [
            fit.predict(data, level) for level in ("subject", "zero", "marginal")
        ],
        "marginal_coefficients": lambda fit, data, folder: fit.marginal_coefficients(),
        "anova, icc and r_squared": lambda fit, data, folder: (fit.anova(), fit.icc(), fit.r_squared()),
        "trajectories": lambda fit, data, folder: fit.trajectories(),
        "contrasts over the data": lambda fit, data, folder: fit.contrasts({"t": [-1, 0, 1]}),
        "contrasts over a grid of 20": lambda fit, data, folder: fit.contrasts({"t": np.linspace(-1, 1, 20)}),
    },
}
#: For some of those uses, the command that does the same. It runs beside the model file and the saved fit.
COMMANDS = {
    "joint": {
        "check_model": "check model.toml",
        "predict_survival, 3 times": "predict fit.json --data data.csv --landmark 3 --times 5 7 9",
        "evaluate": "evaluate fit.json --data data.csv --landmark 3 --horizon 4",
        "trajectories by group": "trajectories fit.json --by x",
        "survival by group": "curves fit.json --by x",
        "standardise": "standardise fit.json --treatment x",
        "report": "report model.toml --out command.html",
    },
    "GLMM, binary slope": {
        "predict, three levels": "predict fit.json --data data.csv",
        "contrasts over the data": "contrasts fit.json --grid t=-1,0,1",
    },
}
