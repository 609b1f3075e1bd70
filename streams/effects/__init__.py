"""The effect runtime: checkpoints, links and results around an `Effect`, under the same lane rules."""
