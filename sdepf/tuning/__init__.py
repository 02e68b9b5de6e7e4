"""Given θ, what the user fixed and a goal: a frozen plan, and the evidence for it. It estimates no result."""

from .effort import AIM
from .goals import SEARCH_RULE, Goal, tune
from .guides import judge_guides
from .plan import Plan
from .refusals import refuse_unstable_steps
from .request import Request, exact_method
from .steps import step_counts
from .tuner import few_nodes

__all__ = [
    "AIM",
    "SEARCH_RULE",
    "Goal",
    "Plan",
    "Request",
    "exact_method",
    "few_nodes",
    "judge_guides",
    "refuse_unstable_steps",
    "step_counts",
    "tune",
]
