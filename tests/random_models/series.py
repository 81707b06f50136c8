"""Residuals that are correlated within a subject: their true values, draws and density."""

import itertools
from dataclasses import dataclass

import numpy as np

#: For each structure, the one that it contains and that is next in size.
CONTAINS = {"us": "toeph", "toeph": "ar1h", "toep": "cs", "csh": "cs", "ar1h": "ar1"}


@dataclass
class Residual:
    structure: str
    #: The values of the column `visit`, in order. `car1` follows `time` instead.
    visits: list
    #: The correlation of neighbours, or the range of `car1`.
    strength: float

    @property
    def text(self):
        return f"{self.structure}({'time' if self.structure == 'car1' else 'visit'} | id)"

    @property
    def sd_ratios(self):
        """Each visit's own SD over that of a formula's reference, which is the first as text sorts."""
        own = self.structure == "us" or self.structure.endswith("h")
        if not own:
            return {}
        reference = self.visits.index(min(self.visits))
        return {visit: 1.1 ** (self.visits.index(visit) - reference) for visit in sorted(self.visits)}

    def _name(self, earlier, later):
        if self.structure == "us":
            return f"cor({self.visits[earlier]}, {self.visits[later]})"
        return f"cor(lag {later - earlier})" if self.structure.startswith("toep") else "cor"

    @property
    def _pairs(self):
        return itertools.combinations(range(len(self.visits)), 2)

    @property
    def truth(self):
        if self.structure == "car1":
            return {"range": self.strength}
        if self.structure.startswith(("cs", "ar1")):
            return {"cor": self.strength}
        # A shared part and one that fades, on a clock that under `us` is uneven.
        clock = np.arange(len(self.visits)) ** (1.3 if self.structure == "us" else 1)
        return {self._name(a, b): 0.2 + 0.8 * self.strength ** (clock[b] - clock[a]) for a, b in self._pairs}

    def correlations(self, params, prefix, rows):
        """Between all these rows, as if they were one subject's."""
        if self.structure == "car1":
            time = np.ravel(rows["time"])
            return np.exp(-np.abs(time[:, None] - time) / params[f"residual: {prefix}range"])
        between = np.eye(len(self.visits))
        for a, b in self._pairs:
            power = b - a if self.structure.startswith("ar1") else 1
            between[a, b] = between[b, a] = params[f"residual: {prefix}{self._name(a, b)}"] ** power
        places = [self.visits.index(visit) for visit in np.ravel(rows["visit"])]
        return between[np.ix_(places, places)]

    def roots(self, params, prefix, rows):
        """For each subject, their places among the rows and the Cholesky factor of their correlations."""
        ids = np.ravel(rows["id"])
        for subject in np.unique(ids):
            own = np.flatnonzero(ids == subject)
            theirs = {name: rows[name][own] for name in ("time", "visit") if name in rows}
            yield own, np.linalg.cholesky(self.correlations(params, prefix, theirs))
