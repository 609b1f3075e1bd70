"""What an operator runs: the command line, the demo and the local stack."""
