"""The read side: lane rules, the lane agent, the ledger and the control agents."""
