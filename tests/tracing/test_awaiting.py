def test_a_forgotten_await_never_passes(project):
    project.eval("""
        import asyncio, gc

        async def app():
            return False

        @tk.eval
        async def own():
            assert app()

        @tk.eval
        def own_kept():
            reply = app()
            assert reply

        @tk.eval
        def by_the_app():
            def careless():
                app()
                cycle = [app()]
                cycle.append(cycle)
            careless()
            gc.collect()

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
        "own": ("failed", True),
        "own_kept": ("failed", True),
        "by_the_app": ("passed", False),
        "asserted": ("errored", True),
        "dropped": ("failed", True),
        "kept": ("failed", True),
        "chat": ("errored", True),
        "in_tasks": ("passed", False),
        "waited": ("passed", False),
    }
