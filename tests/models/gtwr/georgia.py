"""The Georgia counties, and GWR4's four runs on them."""

import pandas as pd

COVARIATES = ["PctRural", "PctPov", "PctBlack"]
# Settings, then the residual sum of squares, the hat matrix's trace, AICc and R2.
RUNS = {
    "BS_F": (
        {"kernel": "bisquare", "adaptive": False, "bandwidth": 209267.688808},
        (2012.563924, 16.722876, 894.982602, 0.607540),
    ),
    "BS_NN": (
        {"kernel": "bisquare", "adaptive": True, "bandwidth": 90},
        (2090.125305, 14.925095, 896.462831, 0.592415),
    ),
    "GS_F": (
        {"kernel": "gaussian", "adaptive": False, "bandwidth": 87308.298470},
        (2030.010213, 16.304601, 895.290158, 0.604138),
    ),
    "GS_NN": (
        {"kernel": "gaussian", "adaptive": True, "bandwidth": 49},
        (2312.592458, 8.033359, 896.184041, 0.549033),
    ),
}


def counties(data):
    return pd.read_csv(data / "gwr_georgia/GData_utm.csv")


def listwise(data, run):
    return pd.read_csv(data / f"gwr_georgia/georgia_{run}_listwise.csv", skipinitialspace=True)
