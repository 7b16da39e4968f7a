"""A curriculum's page: that of any run, with its tasks beside the targets, and its reward and entropy."""

from collections import Counter
from collections.abc import Sequence

from cgttrl.curriculum.syllabus import success_rates
from cgttrl.curriculum.ttc_rl import TtcRl
from cgttrl.guard import Probe
from cgttrl.prompts import Reply
from cgttrl.report.run import render_run, step_curves
from cgttrl.results import Run
from cgttrl.run_folder import Identity

_MOST_LISTED = 300


def render_curriculum(
    run: Run, identity: Identity, method: TtcRl, probe: Probe | None, replies: Sequence[Sequence[Reply]]
) -> str:
    syllabus, solved = method.syllabus, success_rates(run.steps)
    tasks = list(dict.fromkeys([*syllabus.picks, *solved]))
    listed = tasks[:_MOST_LISTED]
    on_tasks = [step for step in run.steps if "reward" in step.diagnostics]
    return render_run(
        run,
        identity,
        method,
        probe,
        replies,
        "curriculum.html",
        picks=list(zip(syllabus.described(listed), map(solved.get, listed), strict=True)),
        sources=Counter(syllabus.corpus[index].dataset for index in tasks),
        left_out=int(syllabus.selector.contaminated.sum()),
        reward_curves=step_curves(on_tasks, "Samples, %", {"Solved": "solved", "Reward": "reward"}, top=100),
        entropy_curve=step_curves(run.steps, "Hundredths of a nat a token", {"Entropy": "entropy"}),
    )
