"""`kubecourier try`: one trigger, run in memory by the code of the bridge and the relay."""
