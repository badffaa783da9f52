"""The dashboard's child processes."""

from support.project import until

from trialkit.api.launches import Launch, build_run_command
from trialkit.project.config import find_config
from trialkit.store.database import Store


def test_a_launch_gives_its_run_and_the_end_of_its_output(project):
    config = find_config(project.write("trialkit.toml", ""))
    project.eval("""
        print("x" * 30_000)
        demo = tk.eval(lambda: True, name="demo")
        demo.score(lambda output: output, name="is_true")
    """)
    with Store(config.store, create=True) as store:
        launch = Launch(config, build_run_command([], []))
        until(lambda: launch.state(store).exit_code is not None)
        state = launch.state(store)
    assert state.exit_code == 0, state.output[-500:]
    assert state.run is not None
    assert "PASSED" in state.output
    assert 19_000 < len(state.output) <= 20_000
