"""Gets one provider's answer to one prompt for one test."""

import asyncio
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec.structs import replace

from trialkit.models.caller import Caller
from trialkit.promptfoo.js_values import is_truthy, parse_json, stringify
from trialkit.promptfoo.prompts.loading import Prompt
from trialkit.promptfoo.prompts.rendering import render_prompt
from trialkit.promptfoo.prompts.variables import CONVERSATION_VARIABLE, load_variables, substitute
from trialkit.promptfoo.provider_protocol import ProviderCall, ProviderResponse
from trialkit.promptfoo.providers.loading import Target
from trialkit.promptfoo.scripts.process import ScriptError
from trialkit.promptfoo.selection import applies_to
from trialkit.promptfoo.suite import Suite
from trialkit.promptfoo.templates.rendering import TemplateError
from trialkit.promptfoo.testcases.prepared import PreparedTest
from trialkit.values.json_data import Json


class Answer(NamedTuple):
    """All that a test's assertions may look at."""

    output: Any
    """After every transform."""
    prompt: str
    variables: Json
    response: ProviderResponse
    """Its output is from before the test's transform."""
    raw_output: Any
    """From before any transform."""


class Answerer:
    """Answers the tests with one provider and one prompt, for one repeat.

    A test may use the answers to earlier ones, through `_conversation` or `storeOutputAs`. Such tests are run in order,
    and the answers are kept. If an earlier test has not run in this process, as after `--case` or a resume, it is asked
    first. So a test never runs without its history.
    """

    def __init__(self, suite: Suite, target: Target, prompt: Prompt, repeat: int) -> None:
        self._suite = suite
        self._target = target
        self._prompt = prompt
        self._repeat = repeat
        self._answers: dict[str, Answer] = {}

    def applies_to(self, test: PreparedTest) -> bool:
        return applies_to(test, self._target, self._prompt)

    async def answer(self, test: PreparedTest) -> Answer:
        if not self._suite.uses_earlier_answers:
            return await self._ask(test, {})
        history: Json = {}
        for earlier in filter(self.applies_to, self._suite.list_earlier_stores(test)):
            history[earlier.options["storeOutputAs"]] = (await self._recall(earlier)).output
        if self._suite.uses_conversation(self._prompt, test):
            turns = filter(self.applies_to, self._suite.list_earlier_turns(test))
            history[CONVERSATION_VARIABLE] = [_describe_turn(await self._recall(turn)) for turn in turns]
        self._answers[test.case.id] = await self._ask(test, history)
        return self._answers[test.case.id]

    async def _recall(self, test: PreparedTest) -> Answer:
        return self._answers.get(test.case.id) or await self.answer(test)

    async def _ask(self, test: PreparedTest, history: Json) -> Answer:
        call = await self._build_call(test, history)
        response = await self._call_provider(test, call)
        raw_output = response.output

        context = {"vars": call.vars, "prompt": {"raw": call.prompt_template, "label": call.prompt_label}}
        if self._target.transform:
            response = replace(response, output=await self._target.transform.apply(response.output, context))
        if self._target.transform or test.transform:
            response = replace(response, is_refusal=False)
        output = response.output
        if test.transform:
            output = await test.transform.apply(output, context | {"metadata": response.metadata})
        return Answer(output, call.prompt, call.vars, response, raw_output)

    async def _build_call(self, test: PreparedTest, history: Json) -> ProviderCall:
        prompt = self._prompt
        context = self._suite.context
        provider = {"id": self._target.provider.id, "label": self._target.provider.label}
        template = test.options.get("prefix", "") + prompt.template + test.options.get("suffix", "")
        variables = await load_variables(test.definition["vars"], template, provider, context) | history
        config = dict(prompt.config)

        text = template
        if prompt.function:
            result = await prompt.function.call({"vars": variables, "provider": provider, "config": config})
            text = _read_prompt_result(result, config, prompt)
        variables, untrusted = substitute(variables, from_models=history.keys())
        # A function that was given a model's output may have put it in the text, which then must not be rendered.
        if not (prompt.function and history):
            try:
                text = render_prompt(text, variables, untrusted, context.env)
            except TemplateError as error:
                raise TemplateError(f"{prompt.position}: {error}") from None
        return ProviderCall(
            text, variables, config | test.provider_options, template, prompt.label, test.definition, self._repeat
        )

    async def _call_provider(self, test: PreparedTest, call: ProviderCall) -> ProviderResponse:
        if is_truthy(test.definition.get("providerOutput")):
            return ProviderResponse(test.definition["providerOutput"], cost=0)
        response = await (test.target or self._target).provider.call(call)
        delay_ms = self._target.delay_ms or self._suite.options.delay_ms
        if delay_ms and not response.cached:
            await Caller().wait(asyncio.sleep(delay_ms / 1000))
        return response


def _describe_turn(answer: Answer) -> Json:
    """Return an item of `_conversation`. For a list of messages, "input" is the content of the last."""
    prompt: Any = answer.prompt
    with suppress(ValueError):
        prompt = parse_json(answer.prompt) or prompt
    last_input = prompt
    if isinstance(prompt, list):
        last_input = prompt[-1]
        if isinstance(last_input, dict):
            last_input = last_input.get("content") or last_input
    return {"prompt": prompt, "input": last_input, "output": answer.raw_output, "metadata": answer.response.metadata}


def _read_prompt_result(result: Any, config: Json, prompt: Prompt) -> str:
    """Return the text of what a prompt's function returned. If it also returned options, add them to `config`."""
    if isinstance(result, dict) and "prompt" in result:
        config.update(result.get("config") or {})
        result = result["prompt"]
    if not isinstance(result, str | dict | list):
        raise ScriptError(f"{prompt.position}: the function must return text or a list of messages")
    return result if isinstance(result, str) else stringify(result)
