"""`kubecourier demo`: the whole path on real servers, with faults, and a check of what arrived."""
