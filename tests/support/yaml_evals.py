"""promptfoo configs in a temporary folder, loaded and run in this process."""

import json
from contextlib import chdir

import pytest
from support.in_process import call, trials_of
from support.project import Project

from trialkit.errors import LoadError
from trialkit.promptfoo.suite import Suite

FILE = "promptfooconfig.yaml"
ANY_ANSWER = [{"type": "not-contains", "value": "never said"}]


class Configs(Project):
    """A config is YAML text, or a dict of the keys that differ from those of a config that passes."""

    def save(self, config):
        if isinstance(config, dict):
            config = json.dumps({"providers": ["echo"], "defaultTest": {"assert": ANY_ANSWER}} | config, indent=1)
        return self.write(FILE, config)

    def load(self, config):
        with chdir(self.root):
            return Suite(self.save(config))

    def refusal(self, config):
        with pytest.raises(LoadError) as raised:
            self.load(config)
        return str(raised.value)

    def warnings(self, config):
        with chdir(self.root):
            return "\n".join(self.load(config).context.problems.list_warnings())

    def answer(self, config, *flags, code=0):
        """Run a config, and return its trials."""
        self.save(config)
        call(self, "run", FILE, *flags, code=code)
        return trials_of(self)

    def outputs(self, config, *flags):
        return [trial["output"] for trial in self.answer(config, *flags)]


@pytest.fixture
def configs(tmp_path):
    return Configs(tmp_path.resolve())
