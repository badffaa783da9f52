"""The wording of a comparison."""

from support.in_process import call


def test_a_detectable_drop_of_the_whole_pass_rate_is_given_in_points(project):
    project.eval("""
        @tk.eval(cases=[{"id": number} for number in range(6)], fail_under=0)
        def demo(id, failing=0):
            assert int(id) >= failing
    """)
    call(project, "run", "--set", "failing=0,1")

    assert "a drop of about 100 points" in " ".join(call(project, "compare", "--by", "failing").stdout.split())
