"""How podgate runs on Prefect: its flows, tasks, gates, events and server. Nothing below this imports Prefect."""

FLOW_THREAD = "podgate flow"  # The name of the thread in which a command runs a flow.
