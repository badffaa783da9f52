def test_a_forgotten_await_never_passes(project):
    project.eval("""
        import asyncio

        @tk.eval(sandbox=True)
        async def asserted(sandbox):
            assert sandbox.run("false")

        @tk.eval(sandbox=True)
        def dropped(sandbox):
            sandbox.write("a", "b")

        @tk.eval
        async def kept():
            transcript = tk.converse(lambda message: "no", user=["hi", lambda reply: reply == "yes"])

        @tk.eval
        async def chat():
            assert tk.model("openai/m").chat("hi")

        @tk.eval(sandbox=True)
        async def in_tasks(sandbox):
            asyncio.create_task(sandbox.run("sleep 99")).cancel()
            assert all(await asyncio.gather(sandbox.run("true"), asyncio.wait_for(sandbox.run("true"), 60)))

        @tk.eval(sandbox=True)
        def waited(sandbox):
            assert tk.wait(sandbox.run("true")) and tk.wait(tk.converse(lambda message: "yes", user="hi")).reply
    """)
    project.run(code=1)
    found = {trial["eval"]: (trial["status"], "never awaited" in str(trial)) for trial in project.trials()}
    assert found == {
        "asserted": ("errored", True),
        "dropped": ("failed", True),
        "kept": ("failed", True),
        "chat": ("errored", True),
        "in_tasks": ("passed", False),
        "waited": ("passed", False),
    }
