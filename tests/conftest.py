import os

import arviz  # noqa: F401  # before the workers start: its first import of a day writes a file, and two at once collide
import matplotlib
from hypothesis import settings

matplotlib.use("Agg")
settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
os.environ.setdefault("MPLBACKEND", "Agg")  # for the scripts that tests run
