"""Everything that knows a particular agent CLI, and nothing that knows the database.

registry        finds an agent by its name; start here
agent           what every adapter provides; claude, codex, gemini and template are the adapters
acp/            the adapter for every agent that speaks the Agent Client Protocol
request         what is asked of an agent, and the invocation that an adapter makes of it
stream, report  an agent's output as progress lines, and its result or error
prices          what a run's requests have used, and what that costs
billing         whether an agent's cost can be known, and what to charge if not
fields          reads an agent's JSON, whatever its shape, and a transcript while it is written
conversations   a running agent's conversation, and its transcript
health          whether an agent is installed and logged in
"""
