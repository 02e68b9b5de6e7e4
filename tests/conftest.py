import os

import arviz  # noqa: F401  # before the workers start: its first import of a day writes a file, and two at once collide
import matplotlib
from hypothesis import settings
from threadpoolctl import threadpool_limits

matplotlib.use("Agg")
threadpool_limits(1, "blas")  # beside other workers, its threads make the references ten times as slow
settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
os.environ.setdefault("MPLBACKEND", "Agg")  # for the scripts that tests run
