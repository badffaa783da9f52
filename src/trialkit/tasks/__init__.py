"""Tasks for agents: an instruction, a sandbox to work in, and tests that turn the work into a reward.

`discovery.find_tasks` reads tasks in any supported format into `Task` records. `plan.plan_task` chooses their
sandboxes, and `attempt.run_attempt` lets an agent work on one task and grades the result.
"""
