import os

import matplotlib
from hypothesis import settings

matplotlib.use("Agg")
settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
os.environ.setdefault("MPLBACKEND", "Agg")  # for the scripts that tests run
