"""Earlier names of the stream reader."""

from trialkit.models.streams import StreamReader
from trialkit.values.json_data import WRONG_SHAPE_ERRORS

Events = StreamReader
MALFORMED = WRONG_SHAPE_ERRORS
