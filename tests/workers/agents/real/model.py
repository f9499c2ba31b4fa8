"""A scripted model that speaks the APIs of Anthropic, OpenAI and Google, as far as their CLIs need.

    model.on("Add a greeting", Write("hello.txt", "hi"), Shell("git add -A"), Say("Done."))

A prompt that holds the phrase plays those steps, whichever CLI sends it. Of several phrases, the one given
last counts. A step may also be a function, which is given the tools' results so far and returns a step.
"""

import json
import shlex
import threading
import uuid
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

FRESH_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS = 1000, 200, 50


@dataclass
class Say:
    text: str


@dataclass
class Shell:
    command: str


@dataclass
class Write:
    path: str
    text: str


@dataclass
class Mcp:
    """A call of one of Orchestra's tools."""

    tool: str
    arguments: dict = field(default_factory=dict)


@dataclass
class Typed:
    """Claude Code's way to give an answer that has a schema."""

    value: dict


@dataclass
class Refuse:
    status: int
    error: dict
    headers: dict = field(default_factory=dict)


@dataclass
class Result:
    """A tool's result, in a conversation's history."""

    text: str


class Anthropic:
    def __init__(self, body):
        self.body = body

    def tools(self):
        return [tool["name"] for tool in self.body.get("tools", [])]

    def history(self):
        for message in self.body["messages"]:
            if message["role"] == "user":
                content = message["content"]
                for block in [{"text": content}] if isinstance(content, str) else content:
                    yield Result(_text(block["content"])) if "tool_use_id" in block else block.get("text", "")

    def answer(self, step, name):
        match step:
            case Say(text):
                block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": text}
            case Typed(value):
                block, delta = self._call(name, "StructuredOutput", value)
            # OpenCode speaks this API too, and has other names for its tools.
            case Shell(command) if "bash" in self.tools():
                block, delta = self._call(name, "bash", {"command": command, "description": "Run it"})
            case Write(path, text) if "write" in self.tools():
                block, delta = self._call(name, "write", {"filePath": path, "content": text})
            case Mcp(tool, arguments) if f"orchestra_{tool}" in self.tools():
                block, delta = self._call(name, f"orchestra_{tool}", arguments)
            case Shell(command):
                block, delta = self._call(name, "Bash", {"command": command})
            case Write(path, text):
                block, delta = self._call(name, "Write", {"file_path": path, "content": text})
            case Mcp(tool, arguments):
                block, delta = self._call(name, f"mcp__orchestra__{tool}", arguments)
        usage = {"input_tokens": FRESH_TOKENS, "cache_read_input_tokens": CACHED_TOKENS, "output_tokens": 1}
        message = {"id": f"msg_{name}", "type": "message", "role": "assistant", "model": self.body["model"]}
        stop = {"stop_reason": "end_turn" if isinstance(step, Say) else "tool_use"}
        if not self.body.get("stream"):
            return {**message, **stop, "content": [{"type": "text", "text": "ok"}], "usage": usage}
        return [
            {"type": "message_start", "message": {**message, "content": [], "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": stop, "usage": {"output_tokens": OUTPUT_TOKENS}},
            {"type": "message_stop"},
        ]

    def _call(self, name, tool, arguments):
        block = {"type": "tool_use", "id": f"toolu_{name}", "name": tool, "input": {}}
        return block, {"type": "input_json_delta", "partial_json": json.dumps(arguments)}


class OpenAi:
    def __init__(self, body):
        self.body = body

    def tools(self):
        lists = [self.body.get("tools", []), *(item.get("tools", []) for item in self.body["input"])]
        return [tool.get("name", tool["type"]) for tools in lists for tool in tools]

    def history(self):
        for item in self.body["input"]:
            if item.get("type", "").endswith("_output"):
                yield Result(_text(item["output"]))
            elif item.get("role") == "user":
                yield _text(item["content"])

    def answer(self, step, name):
        call = {"type": "function_call", "call_id": f"call_{name}"}
        match step:
            case Say(text):
                content = [{"type": "output_text", "text": text}]
                item = {"type": "message", "id": f"msg_{name}", "role": "assistant", "content": content}
            case Shell(command):
                arguments = {"cmd": command, "yield_time_ms": 30_000}
                item = {**call, "name": "exec_command", "arguments": json.dumps(arguments)}
            case Write(path, text):
                return self.answer(Shell(f"printf %s {shlex.quote(text)} > {shlex.quote(path)}"), name)
            case Mcp(tool, arguments):
                item = {
                    **call,
                    "namespace": "mcp__orchestra",
                    "name": tool,
                    "arguments": json.dumps(arguments),
                }
        usage = {
            "input_tokens": FRESH_TOKENS + CACHED_TOKENS,
            "input_tokens_details": {"cached_tokens": CACHED_TOKENS},
            "output_tokens": OUTPUT_TOKENS,
            "total_tokens": FRESH_TOKENS + CACHED_TOKENS + OUTPUT_TOKENS,
        }
        return [
            {"type": "response.created", "response": {"id": f"resp_{name}"}},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": f"resp_{name}", "usage": usage}},
        ]


class Google:
    def __init__(self, body, streams):
        self.body, self._streams = body, streams

    def tools(self):
        groups = self.body.get("tools", [])
        return [tool["name"] for group in groups for tool in group.get("functionDeclarations", [])]

    def history(self):
        for message in self.body["contents"]:
            for part in message["parts"] if message.get("role") == "user" else ():
                response = part.get("functionResponse")
                yield (
                    Result(" ".join(map(str, response["response"].values())))
                    if response
                    else part.get("text", "")
                )

    def answer(self, step, name):
        match step:
            case Say(text):
                part = {"text": text}
            case Shell(command):
                part = {"functionCall": {"name": "run_shell_command", "args": {"command": command}}}
            case Write(path, text):
                part = {"functionCall": {"name": "write_file", "args": {"file_path": path, "content": text}}}
            case Mcp(tool, arguments):
                part = {"functionCall": {"name": f"mcp_orchestra_{tool}", "args": arguments}}
        usage = {
            "promptTokenCount": FRESH_TOKENS + CACHED_TOKENS,
            "cachedContentTokenCount": CACHED_TOKENS,
            "candidatesTokenCount": OUTPUT_TOKENS,
            "totalTokenCount": FRESH_TOKENS + CACHED_TOKENS + OUTPUT_TOKENS,
        }
        candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}
        answer = {"candidates": [candidate], "usageMetadata": usage}
        return [answer] if self._streams else answer


def _text(content):
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


class Model(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []  # Those that played a script.
        self._scripts = {}
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def on(self, phrase, *steps):
        self._scripts[phrase] = steps

    def results(self):
        """What the tools gave, as the latest request tells it."""
        return [entry.text for entry in self.requests[-1].history() if isinstance(entry, Result)]

    def next_step(self, request):
        """The place in a script is the number of results since its prompt, so agents can share the model."""
        steps, results = (), []
        for entry in request.history():
            if isinstance(entry, Result):
                results.append(entry.text)
            elif phrases := [phrase for phrase in self._scripts if phrase in entry]:
                steps, results = self._scripts[phrases[-1]], []
        if steps:
            self.requests.append(request)
        step = steps[len(results)] if len(results) < len(steps) else Say("ok")
        return step(results) if callable(step) else step


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
        path = self.path.partition("?")[0]
        if path.endswith(("count_tokens", ":countTokens")):
            return self._reply(200, {"input_tokens": FRESH_TOKENS, "totalTokens": FRESH_TOKENS})
        if path.endswith("/messages"):
            request = Anthropic(body)
        elif path.endswith("/responses"):
            request = OpenAi(body)
        elif path.endswith("enerateContent"):
            request = Google(body, streams=":stream" in path)
        else:
            return self._reply(404, {})
        step = self.server.next_step(request)
        if isinstance(step, Refuse):
            return self._reply(step.status, {"type": "error", "error": step.error}, step.headers)
        return self._reply(200, request.answer(step, uuid.uuid4().hex[:16]))

    def _reply(self, status, body, headers=None):
        streams = isinstance(body, list)
        data = ("".join(map(_server_sent, body)) if streams else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("content-type", "text/event-stream" if streams else "application/json")
        for name, value in {"content-length": str(len(data)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)


def _server_sent(event):
    return (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"
