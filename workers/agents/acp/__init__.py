"""Agents that speak the Agent Client Protocol.

adapter       the agents that we know by name, and the invocation of the bridge
bridge        a program that starts the agent, holds one turn with it, and prints what happens as events
wire          the bridge's end of the agent's pipes
permissions   the answer to each of the agent's requests for permission
events        what the worker makes of the bridge's events

The bridge takes a prompt on stdin and prints events, as the other agents' programs do. So the supervisor,
the sandbox and the meter need to know nothing of the protocol.
"""
