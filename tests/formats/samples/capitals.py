"""Made capitals.eval and capitals.json: inspect eval capitals.py --model mockllm/model --log-format eval (or json)."""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.model import ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import Score, includes, mean, scorer
from inspect_ai.solver import generate, system_message, use_tools
from inspect_ai.tool import tool

CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Peru": "Lima", "Kenya": "Nairobi"}


def said(text, read=20):
    output = text if isinstance(text, ModelOutput) else ModelOutput.from_content("mockllm/model", text)
    output.usage = ModelUsage(input_tokens=read, output_tokens=5, total_tokens=read + 15, input_tokens_cache_read=10)
    return output


def reply(messages, *_):
    country = next(name for name in CAPITALS if name in messages[1].text)
    if country == "Kenya":
        raise RuntimeError("the model is down")
    if country == "Japan" and messages[-1].role != "tool":
        return said(ModelOutput.for_tool_call("mockllm/model", "atlas", {"country": country}))
    return said("It must be Cusco, I think." if country == "Peru" else f"It is {CAPITALS[country]}.")


@tool
def atlas():
    async def execute(country: str):
        """Look a capital up.

        Args:
            country: Its country.
        """
        return CAPITALS[country]

    return execute


@scorer(metrics={"brief": [mean()], "words": [mean()]})
def style():
    async def score(state, target):
        await get_model("mockllm/judge", custom_outputs=[said("Fine.", 100)], memoize=False).generate("Is it brief?")
        words = len(state.output.completion.split())
        return Score(value={"brief": "C" if words < 5 else "P", "words": words}, explanation=f"{words} words")

    return score


@task
def capitals():
    return Task(
        dataset=[
            Sample(f"What is the capital of {name}?", target=city, id=name.lower(), metadata={"letters": len(name)})
            for name, city in CAPITALS.items()
        ],
        solver=[system_message("Be brief."), use_tools(atlas()), generate()],
        scorer=[includes(), style()],
        model=get_model("mockllm/model", custom_outputs=reply),
        epochs=2,
        fail_on_error=False,
    )
