"""The smallest valid config."""

MONITORS = "monitors: {credit-model: {topic: inferences, baseline: baseline.json}}\n"
