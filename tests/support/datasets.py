"""Writing a dataset and reading it back."""

import pytest

from trialkit.datasets.read import read_cases
from trialkit.datasets.source import cases
from trialkit.errors import UsageError


class Datasets:
    def __init__(self, folder):
        self.folder = folder
        self.warnings = []

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    def cases(self, source, content=None, **options):
        if content is not None:
            self.write(source, content)
        self.warnings = []
        return list(read_cases(cases(source, **options), self.folder, self.warnings.append))

    def fields(self, source, content=None, **options):
        return [case.fields for case in self.cases(source, content, **options)]

    def error(self, source, content=None, **options):
        with pytest.raises(UsageError) as raised:
            self.cases(source, content, **options)
        return str(raised.value)
