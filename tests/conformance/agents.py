"""One small tool-calling agent, written on each library as its users would. None of them knows about trialkit.

Each function takes the server's URL, the model's name and whether to stream, and returns the agent's answer. It imports
its own library, so that the import happens during a run, and only if the agent is used.
"""

import json

from conformance.scenario import QUESTION

KEY = "dummy"
MAX_TOKENS = 200
DESCRIPTION = "Return the weather in a city."
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


def get_weather(city: str) -> str:
    """Return the weather in a city."""
    return f"Rain in {city}"


class ChatConversation:
    """The agent's loop, for the libraries that speak Chat Completions and have no loop of their own."""

    def __init__(self, model, stream):
        function = {"name": "get_weather", "description": DESCRIPTION, "parameters": SCHEMA}
        self.request = {
            "model": model,
            "messages": [{"role": "user", "content": QUESTION}],
            "tools": [{"type": "function", "function": function}],
            "stream": stream,
        }
        self.answer = None

    def take_reply(self, replies):
        """Take a whole reply or a stream's chunks, as a list of dicts. Run the tools, or else note the answer."""
        text = ""
        calls = []
        for reply in replies:
            choice = reply["choices"][0]
            message = choice.get("message") or choice["delta"]
            text += message.get("content") or ""
            calls += message.get("tool_calls") or []  # This server sends each call in one piece.
        if not calls:
            self.answer = text
            return
        calls = [{"id": call["id"], "type": "function", "function": call["function"]} for call in calls]
        self.request["messages"].append({"role": "assistant", "tool_calls": calls})
        for call in calls:
            result = get_weather(**json.loads(call["function"]["arguments"]))
            self.request["messages"].append({"role": "tool", "tool_call_id": call["id"], "content": result})


def chat_through(create, model, stream):
    conversation = ChatConversation(model, stream)
    while conversation.answer is None:
        reply = create(**conversation.request)
        conversation.take_reply([each.model_dump() for each in (reply if stream else [reply])])
    return conversation.answer


def with_openai(url, model, stream):
    import openai

    with openai.OpenAI(base_url=f"{url}/v1", api_key=KEY) as client:
        return chat_through(client.chat.completions.create, model, stream)


def with_azure_openai(url, model, stream):
    import openai

    with openai.AzureOpenAI(azure_endpoint=url, api_key=KEY, api_version="2024-10-21") as client:
        return chat_through(client.chat.completions.create, model, stream)


def with_litellm(url, model, stream):
    import litellm

    def create(**request):
        return litellm.completion(**request, api_base=f"{url}/v1", api_key=KEY)

    return chat_through(create, f"openai/{model}", stream)


async def with_litellm_async(url, model, stream):
    import litellm

    conversation = ChatConversation(f"openai/{model}", stream)
    while conversation.answer is None:
        reply = await litellm.acompletion(**conversation.request, api_base=f"{url}/v1", api_key=KEY)
        replies = [chunk async for chunk in reply] if stream else [reply]
        conversation.take_reply([each.model_dump() for each in replies])
    return conversation.answer


def parse_events(lines):
    return [json.loads(line.removeprefix(b"data:")) for line in lines if line.startswith(b"data: {")]


def with_requests(url, model, stream):
    import requests

    conversation = ChatConversation(model, stream)
    while conversation.answer is None:
        headers = {"Authorization": f"Bearer {KEY}"}
        reply = requests.post(f"{url}/v1/chat/completions", json=conversation.request, headers=headers, stream=stream)
        reply.raise_for_status()
        conversation.take_reply(parse_events(reply.iter_lines()) if stream else [reply.json()])
    return conversation.answer


async def with_aiohttp(url, model, stream):
    import aiohttp

    conversation = ChatConversation(model, stream)
    async with aiohttp.ClientSession(url, headers={"Authorization": f"Bearer {KEY}"}, raise_for_status=True) as session:
        while conversation.answer is None:
            async with session.post("/v1/chat/completions", json=conversation.request) as reply:
                if stream:
                    conversation.take_reply(parse_events([line async for line in reply.content]))
                else:
                    conversation.take_reply([await reply.json()])
    return conversation.answer


def message_through(client, model, stream):
    tools = [{"name": "get_weather", "description": DESCRIPTION, "input_schema": SCHEMA}]
    messages = [{"role": "user", "content": QUESTION}]
    while True:
        request = {"model": model, "messages": messages, "tools": tools, "max_tokens": MAX_TOKENS}
        if stream:
            with client.messages.stream(**request) as events:
                reply = events.get_final_message()
        else:
            reply = client.messages.create(**request)
        [block] = reply.content
        if block.type == "text":
            return block.text
        result = {"type": "tool_result", "tool_use_id": block.id, "content": get_weather(**block.input)}
        messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]


def with_anthropic(url, model, stream):
    import anthropic

    with anthropic.Anthropic(base_url=url, api_key=KEY) as client:
        return message_through(client, model, stream)


def with_anthropic_bedrock(url, model, stream):
    import anthropic

    keys = {"aws_access_key": KEY, "aws_secret_key": KEY, "aws_region": "us-east-1"}
    with anthropic.AnthropicBedrock(base_url=url, **keys) as client:
        return message_through(client, model, stream)


def with_boto3(url, model, stream):
    import boto3

    keys = {"aws_access_key_id": KEY, "aws_secret_access_key": KEY, "region_name": "us-east-1"}
    client = boto3.client("bedrock-runtime", endpoint_url=url, **keys)
    tool = {"name": "get_weather", "description": DESCRIPTION, "inputSchema": {"json": SCHEMA}}
    messages = [{"role": "user", "content": [{"text": QUESTION}]}]
    while True:
        request = {"modelId": model, "messages": messages, "toolConfig": {"tools": [{"toolSpec": tool}]}}
        if stream:
            block = join_converse_events(client.converse_stream(**request)["stream"])
        else:
            [block] = client.converse(**request)["output"]["message"]["content"]
        if "text" in block:
            return block["text"]
        call = block["toolUse"]
        result = {"toolUseId": call["toolUseId"], "content": [{"text": get_weather(**call["input"])}]}
        messages += [{"role": "assistant", "content": [block]}, {"role": "user", "content": [{"toolResult": result}]}]


def join_converse_events(events):
    """Return the one block of a streamed reply."""
    call = None
    text = ""
    for event in events:
        if "contentBlockStart" in event:
            call = event["contentBlockStart"]["start"]["toolUse"]
        if "contentBlockDelta" in event:
            delta = event["contentBlockDelta"]["delta"]
            text += delta["toolUse"]["input"] if call else delta["text"]
    return {"toolUse": call | {"input": json.loads(text)}} if call else {"text": text}


def create_genai_client(url):
    from google import genai

    return genai.Client(api_key=KEY, vertexai=False, http_options={"base_url": url})


def with_google_genai(url, model, stream):
    with create_genai_client(url) as client:
        chat = client.chats.create(model=model, config={"tools": [get_weather]})
        replies = chat.send_message_stream(QUESTION) if stream else [chat.send_message(QUESTION)]
        return "".join(reply.text or "" for reply in replies)


async def with_google_genai_async(url, model, stream):
    async with create_genai_client(url).aio as client:
        chat = client.chats.create(model=model, config={"tools": [get_weather]})
        if stream:
            return "".join([chunk.text or "" async for chunk in await chat.send_message_stream(QUESTION)])
        return (await chat.send_message(QUESTION)).text


async def with_openai_agents(url, model, stream):
    import openai
    from agents import Agent, OpenAIResponsesModel, Runner, function_tool

    async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=KEY) as client:
        agent = Agent("forecaster", model=OpenAIResponsesModel(model, client), tools=[function_tool(get_weather)])
        if not stream:
            return (await Runner.run(agent, QUESTION)).final_output
        result = Runner.run_streamed(agent, QUESTION)
        async for _ in result.stream_events():
            pass
        return result.final_output


def with_langgraph(url, model, stream):
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    chat = ChatOpenAI(model=model, base_url=f"{url}/v1", api_key=KEY, streaming=stream).bind_tools([get_weather])
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [chat.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode([get_weather]))
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", tools_condition)
    graph.add_edge("tools", "model")
    return graph.compile().invoke({"messages": [("user", QUESTION)]})["messages"][-1].content


async def with_pydantic_ai(url, model, stream):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    provider = OpenAIProvider(base_url=f"{url}/v1", api_key=KEY)
    async with Agent(OpenAIChatModel(model, provider=provider), tools=[get_weather]) as agent:
        if not stream:
            return (await agent.run(QUESTION)).output
        async with agent.run_stream(QUESTION) as result:
            return await result.get_output()


def configure_dspy(url, model):
    import dspy

    lm = dspy.LM(f"openai/{model}", model_type="chat", api_base=f"{url}/v1", api_key=KEY, cache=False)
    return dspy.context(lm=lm, adapter=dspy.ChatAdapter(use_native_function_calling=True))


def with_dspy(url, model, stream):
    import dspy

    agent = dspy.ReAct("question -> answer", tools=[get_weather])
    with configure_dspy(url, model):
        if not stream:
            return agent(question=QUESTION).answer
        *_, prediction = dspy.streamify(agent, async_streaming=False)(question=QUESTION)
        return prediction.answer


async def with_dspy_async(url, model, stream):
    import dspy

    agent = dspy.ReAct("question -> answer", tools=[get_weather])
    with configure_dspy(url, model):
        if not stream:
            return (await agent.acall(question=QUESTION)).answer
        *_, prediction = [each async for each in dspy.streamify(agent, is_async_program=True)(question=QUESTION)]
        return prediction.answer
