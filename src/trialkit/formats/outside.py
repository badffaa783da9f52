from trialkit.formats.importing.gathering import Gathering, Json, seconds  # noqa: F401
