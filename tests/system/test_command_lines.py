import sys

from trialkit.system.command_lines import join_command, split_command


def test_a_backslash_escapes_only_on_unix(monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    assert split_command(r"my\ agent --tag '#1' #2") == ["my agent", "--tag", "#1", "#2"]

    monkeypatch.setattr(sys, "platform", "win32")
    command = r'"C:\Program Files\python.exe" agents\bot.py'
    assert split_command(command) == [r"C:\Program Files\python.exe", r"agents\bot.py"]
    assert join_command(split_command(command)) == command
