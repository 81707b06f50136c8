"""Public data for trying the package. `CREDITS` says where each set comes from."""

from pathlib import Path
from typing import TYPE_CHECKING

from jointmix.errors import check_choice

if TYPE_CHECKING:
    import pandas as pd

CREDITS = {
    "pbc": "Mayo Clinic primary biliary cirrhosis trial (Murtaugh et al. 1994); `pbcseq` in R's survival.",
    "bladder": "Recurrences of bladder tumours (Byar 1980); `bladder1` in R's survival, if followed at all.",
    "mgus": "Progression and death in monoclonal gammopathy (Kyle et al. 2002); `mgus2` in R's survival.",
    "cbpp": "Contagious bovine pleuropneumonia in herds (Lesnoff et al. 2004); from R's lme4.",
    "epil": "Seizure counts in epilepsy (Thall and Vail 1990); from R's MASS.",
    "sleepstudy": "Reaction times under sleep restriction (Belenky et al. 2003); from R's lme4.",
    "toenail": "A trial of two treatments for toenail infection (De Backer et al. 1998); from R's lme4.",
}


def path(name: str) -> Path:
    """Where a data set's CSV file is."""
    check_choice("name", name, CREDITS)
    return Path(__file__).with_name(f"{name}.csv")


def load(name: str) -> "pd.DataFrame":
    """A data set as a new pandas table."""
    import pandas as pd

    return pd.read_csv(path(name))
