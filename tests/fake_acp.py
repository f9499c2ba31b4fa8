"""A small ACP agent: `fake_acp.py STATE_FOLDER [FAULT]`. It plays the steps in its prompt's `[[acp: JSON]]`.

A step is a list, whose first item names one of the methods of `Turn`. The script is a list of turns, of
which a conversation's nth prompt plays the nth.
"""

import json
import os
import subprocess
import sys
import time
import uuid
from pathlib import Path

STATE, FAULT = Path(sys.argv[1]), "".join(sys.argv[2:3])
MODEL = {"id": "model", "name": "Model", "category": "model", "type": "select", "options": []}
KINDS = ("allow_always", "reject_once", "allow_once")


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


class Turn:
    def __init__(self, session, servers):
        self.session, self.servers, self.answer = session, servers, {"result": {"stopReason": "end_turn"}}

    def update(self, kind, /, **fields):
        send(
            method="session/update",
            params={"sessionId": self.session, "update": {"sessionUpdate": kind, **fields}},
        )

    def say(self, text):
        for piece in (text[:3], text[3:]):
            self.update("agent_message_chunk", content={"type": "text", "text": piece})

    def _use(self, kind, title, given, work, asks=True):
        name = uuid.uuid4().hex
        self.update("tool_call", toolCallId=name, kind=kind, title=title, status="pending", rawInput=given)
        if asks:
            options = [{"optionId": str(at), "name": one, "kind": one} for at, one in enumerate(KINDS)]
            asked = {"sessionId": self.session, "toolCall": {"toolCallId": name}, "options": options}
            send(id=name, method="session/request_permission", params=asked)
            if json.loads(input())["result"]["outcome"].get("optionId") != "2":
                return
        work()
        self.update("tool_call_update", toolCallId=name, status="completed")

    def write(self, path, text="x", asks=True):
        self._use("edit", "Write", {"file_path": path}, lambda: Path(path).write_text(text), asks)

    def run(self, command):
        self._use(
            "execute", "Shell", {"command": command}, lambda: subprocess.run(command, shell=True, stdout=2)
        )

    def call(self, tool, arguments):
        from orchestra.testing.agent.turn import _call_tool

        (server,) = self.servers
        assert os.environ.pop("ORCHESTRA_TOKEN") not in json.dumps(server)
        argv = [server["command"], *server["args"]]
        self._use("other", f"orchestra_{tool}", arguments, lambda: _call_tool(argv, tool, arguments))

    def cost(self, total):
        self.update("usage_update", used=99, size=1000, cost={"amount": total, "currency": "USD"})

    def usage(self, usage):
        self.answer["result"]["usage"] = usage

    def stop(self, reason):
        self.answer["result"]["stopReason"] = reason

    def error(self, code, message):
        self.answer = {"error": {"code": code, "message": message}}

    def unknown(self):
        self.update("from_a_later_version")
        send(method="later/notification", params={})

    def print(self, line):
        print(line, flush=True)

    def stall(self, kind):
        self._use(kind, "Stall", {"command": "git status", "path": "a.txt"}, self.hang)

    def borrow(self, method, params):
        """Asks the client to do the work, and says the code of its refusal."""
        send(id="borrow", method=method, params={"sessionId": self.session, **params})
        self.say(f"{json.loads(input()).get('error', {}).get('code')} ")

    def hang(self):
        time.sleep(600)

    def exit(self):
        os._exit(0)


def main():
    print("A banner that is no JSON.", flush=True)
    for request in map(json.loads, sys.stdin):
        params, answer = request["params"], {"result": {}}
        match request["method"]:
            case "initialize":
                able = {"loadSession": True}
                answer["result"] = {"protocolVersion": 1, "agentCapabilities": able}
                answer["result"]["agentInfo"] = {"name": "fake", "version": "1.2.3"}
            case "session/new" | "session/load" as method:
                session, servers = params.get("sessionId") or uuid.uuid4().hex, params["mcpServers"]
                answer["result"] = {"sessionId": session, "configOptions": [{**MODEL, "currentValue": "own"}]}
                if method == "session/load":
                    Turn(session, servers).say("An old answer, replayed.")
                if (method, FAULT) in (("session/load", "forgets"), ("session/new", "logged-out")):
                    answer = {"error": {"code": -32002 if FAULT == "forgets" else -32000, "message": "No."}}
            case "session/set_config_option":
                answer["result"] = {"configOptions": []}
            case "session/prompt":
                prompt, turn = params["prompt"][0]["text"], Turn(session, servers)
                STATE.mkdir(exist_ok=True)
                number = len(list(STATE.glob(f"{session}-*")))
                (STATE / f"{session}-{number}").write_text(prompt)
                first = (STATE / f"{session}-0").read_text()
                script = json.JSONDecoder().raw_decode(first.partition("[[acp: ")[2])[0]
                for name, *arguments in script[min(number, len(script) - 1)]:
                    getattr(turn, name)(*arguments)
                answer = turn.answer
        if "id" in request:
            send(id=request["id"], **answer)


main()
