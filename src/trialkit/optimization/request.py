"""What a search is asked to do."""

from typing import Annotated, Any

from trialkit.records.flags import flag
from trialkit.values.record import Record


class SearchOptions(Record, kw_only=True):
    """The flags that belong to `optimize` alone."""

    rounds: Annotated[int, flag("How", "The most new texts that the model proposes.", ge=1)] = 10
    sample: Annotated[int | None, flag("What", "Search on only N of the development cases.")] = None
    seed: Annotated[int, flag("What", "The seed of random draws.")] = 0
    set: Annotated[dict[str, Any], flag("What", "AXIS=VALUE: the variant to start from. Repeatable.")] = {}

    def __post_init__(self) -> None:
        if self.sample is not None and self.sample < 1:
            raise ValueError(f"sample is a number of cases, at least 1, not {self.sample}")


class SearchRequest(Record, kw_only=True):
    """One search. It is stored, so that a resume needs no other arguments."""

    eval: str
    """The eval's name, its file, or FILE::EVAL."""
    axis: str
    model: str
    """The model that reads the feedback and proposes new texts."""
    options: SearchOptions = SearchOptions()
    project: str = ""
    flags: dict[str, Any] = {}
    """Settings that take precedence over the config file and the environment."""
