"""Public data for trying the package, as `jm.datasets.load("pbc")`. `CREDITS` has their sources."""

from pathlib import Path
from typing import TYPE_CHECKING

from jointmix.errors import check_choice

if TYPE_CHECKING:
    import pandas as pd

CREDITS = {
    "pbc": "Mayo Clinic primary biliary cirrhosis trial (Murtaugh et al. 1994); `pbcseq` in R's survival.",
    "bladder": "Recurrences of bladder tumours (Byar 1980); `bladder1` in R's survival, if followed at all.",
    "mgus": "Progression and death in monoclonal gammopathy (Kyle et al. 2002); `mgus2` in R's survival.",
    "cgd": (
        "A trial of interferon in chronic granulomatous disease (Fleming and Harrington 1991); `cgd` in R's "
        "survival, with some of its columns, renamed."
    ),
    "pups": "Rat pups' weights by their dam's dose (Pinheiro and Bates 2000); `RatPupWeight` in R's nlme.",
    "cbpp": "Contagious bovine pleuropneumonia in herds (Lesnoff et al. 2004); from R's lme4.",
    "epil": "Seizure counts in epilepsy (Thall and Vail 1990); from R's MASS.",
    "sleepstudy": "Reaction times under sleep restriction (Belenky et al. 2003); from R's lme4.",
    "toenail": "A trial of two treatments for toenail infection (De Backer et al. 1998); from R's lme4.",
}
if __doc__:
    __doc__ += "\n\n" + "\n".join(f"`{name}`\n    {credit}" for name, credit in CREDITS.items())


def path(name: str) -> Path:
    """Where a data set's CSV file is.

    Parameters
    ----------
    name
        A key of `CREDITS`.
    """
    check_choice("name", name, CREDITS)
    return Path(__file__).with_name(f"{name}.csv")


def load(name: str) -> "pd.DataFrame":
    """A data set as a new pandas table.

    Parameters
    ----------
    name
        A key of `CREDITS`.
    """
    import pandas as pd

    return pd.read_csv(path(name))
